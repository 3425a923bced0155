//! The labels that a launcher puts before each line of a rank's output: `0: ` from `srun -l`,
//! `[1,0]<stderr>:` from Open MPI's `--tag-output`, or `[0] ` from MPICH's `-prepend-rank`.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex_lite::Regex;

pub const REMEDY: &str = "write a file for each rank, with srun -o out.%t or mpirun's \
                          --output-filename or -errfile-pattern, and import those together";

/// The ranks whose lines are read. Lines without a label always are.
#[derive(Clone, Copy)]
pub enum RankFilter {
    None,
    All,
    Only(u32),
    AllBut(u32),
}

/// Open MPI tags each write that it receives, so a tag may also stand within a line.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[(?:[^\[\],]*,)?(\d+)\](?:\[[^\[\]]*\])?<std(?:out|err|diag)>:?")
        .expect("it is a pattern")
});

/// The line's rank, and what follows its label.
pub fn split(line: &str) -> Option<(u32, &str)> {
    if line.contains("]<std") {
        let tag = TAG.captures(line)?;
        return Some((tag[1].parse().ok()?, &line[tag.get(0)?.end()..]));
    }
    let line = line.trim_start_matches(' ');
    let (rank, rest) = match line.strip_prefix('[') {
        Some(line) => line.split_once(']')?,
        None => line.split_once(':')?,
    };
    Some((rank.parse().ok()?, if rest.is_empty() { rest } else { rest.strip_prefix(' ')? }))
}

impl RankFilter {
    fn has(self, rank: u32) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Only(wanted) => rank == wanted,
            Self::AllBut(other) => rank != other,
        }
    }

    /// The line without its labels. Empty if the line belongs to another rank.
    pub fn keep(self, line: &str) -> Result<String> {
        let Some((rank, rest)) = split(line) else { return Ok(line.to_owned()) };
        if !rest.contains("]<std") {
            return Ok(if self.has(rank) { rest } else { "" }.to_owned());
        }
        let mut others = TAG.captures_iter(rest).filter_map(|tag| tag[1].parse().ok());
        ensure!(
            others.all(|other| self.has(other) == self.has(rank)),
            "mpirun --tag-output has mixed several ranks' output in this line; {REMEDY}"
        );
        Ok(if self.has(rank) { TAG.replace_all(rest, "").into_owned() } else { String::new() })
    }
}
