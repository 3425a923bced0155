//! Output in which a launcher has put the rank before each line: `0: ` of `srun -l`,
//! `[1,0]<stderr>:` of Open MPI's `--tag-output`, or `[0] ` of MPICH's `-prepend-rank`.
//!
//! The labels do not say which ranks shared a host, so the counts of only one rank are read.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;
use trident_core::model::{Note, NoteCode};

use super::{Lines, cern, perf, trace, unread};

/// How far down labels are looked for. The program's own output has them too.
const MAX_LINES: u64 = 10_000;
/// How many ranks are searched for counts. Each takes a reading of the file.
const MAX_RANKS: usize = 64;

const LABELLED: &str = "labelled by srun -l, or by mpirun's --tag-output or -prepend-rank";
const REMEDY: &str = "write a file for each rank, with srun -o out.%t or mpirun's \
                      --output-filename or -errfile-pattern, and import those together";

/// The ranks whose lines are read. Lines without a label always are.
#[derive(Clone, Copy)]
pub enum Ranks {
    None,
    All,
    Only(u32),
    AllBut(u32),
}

/// Open MPI tags each piece that it is handed, so a tag may also stand within a line.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[(?:[^\[\],]*,)?(\d+)\](?:\[[^\[\]]*\])?<std(?:out|err|diag)>:?")
        .expect("it is a pattern")
});

/// The line's rank, and what follows its label.
fn split(line: &str) -> Option<(u32, &str)> {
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

impl Ranks {
    fn has(self, rank: u32) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Only(own) => rank == own,
            Self::AllBut(other) => rank != other,
        }
    }

    /// The line without its labels, or nothing if it is another rank's.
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

/// If the file's counts are labelled, has `lines` give those of their rank, and says so.
pub fn choose(lines: &mut Lines, format: Option<&trace::Format>) -> Result<Option<Note>> {
    let mut ranks = BTreeSet::new();
    while lines.number() < MAX_LINES && lines.advance()? {
        ranks.extend(split(lines.text()).map(|(rank, _)| rank));
    }
    lines.rewind()?;
    if ranks.is_empty() {
        return Ok(None);
    }
    lines.ranks = Some(Ranks::All);
    let has_titles = format.is_none() && unread::has_counts(lines)?;
    let mut has_counts = |ranks| {
        lines.ranks = Some(ranks);
        let found = if has_titles { unread::has_counts(lines) } else { is_known(lines, format) };
        // What is wrong with them is reported when they are read.
        found.unwrap_or(true)
    };
    // In `perf stat srun -l …`, only the program's output is labelled.
    if has_counts(Ranks::None) || !has_counts(Ranks::All) {
        lines.ranks = None;
        return lines.rewind().map(|()| None);
    }
    let first = ranks.into_iter().take(MAX_RANKS).find(|rank| has_counts(Ranks::Only(*rank)));
    let Some(rank) = first.filter(|rank| !has_counts(Ranks::AllBut(*rank))) else {
        bail!("{} holds the counts of several ranks, {LABELLED}; {REMEDY}", lines.name());
    };
    lines.ranks = Some(Ranks::Only(rank));
    lines.rewind()?;
    Ok(Some(Note::new(NoteCode::OneRank, format!("the counts are those of rank {rank} alone"))))
}

/// Whether a reader finds its header or its counts.
fn is_known(lines: &mut Lines, format: Option<&trace::Format>) -> Result<bool> {
    lines.rewind()?;
    Ok(match format {
        Some(format) => trace::has_rows(lines, format),
        None => {
            cern::recognise(lines)? || trace::recognise(lines)?.is_some() || perf::has_rows(lines)?
        }
    })
}
