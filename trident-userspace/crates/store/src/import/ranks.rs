//! Chooses the rank to import from a file whose lines are labelled by rank.
//!
//! The labels do not say which ranks shared a host, so the counts of only one rank are read.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use trident_core::model::{Note, NoteCode};

use super::{
    Lines, cern, perf,
    rank_labels::{REMEDY, Ranks, split},
    trace, unsupported,
};

/// How far down labels are looked for. The program's own output has them too.
const MAX_LINES: u64 = 10_000;
/// How many ranks are searched for counts. Each takes a reading of the file.
const MAX_RANKS: usize = 64;

const LABELLED: &str = "labelled by srun -l, or by mpirun's --tag-output or -prepend-rank";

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
    let has_titles = format.is_none() && unsupported::has_counts(lines)?;
    let mut has_counts = |ranks| {
        lines.ranks = Some(ranks);
        let found =
            if has_titles { unsupported::has_counts(lines) } else { is_known(lines, format) };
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
