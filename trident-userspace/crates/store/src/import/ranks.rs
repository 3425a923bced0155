//! Chooses the rank to import from a file whose lines are labelled by rank.
//!
//! The labels do not say which ranks shared a host, so the counts of only one rank are read.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use trident_core::model::{Note, NoteCode};

use super::rank_labels::{REMEDY, RankFilter, split};
use super::{Lines, cern, perf, trace, unsupported};

/// The number of lines that are searched for labels. The program's own output has labels too.
const MAX_LINES: u64 = 10_000;
/// How many ranks are searched for counts. Each takes a pass over the file.
const MAX_RANKS: usize = 64;

const LABELLED: &str = "labelled by srun -l, or by mpirun's --tag-output or -prepend-rank";

/// If the file's counts are labelled, restricts `lines` to their rank, and returns a note of that.
pub fn choose(lines: &mut Lines, format: Option<&trace::Format>) -> Result<Option<Note>> {
    let mut ranks = BTreeSet::new();
    while lines.number() < MAX_LINES && lines.advance()? {
        ranks.extend(split(lines.text()).map(|(rank, _)| rank));
    }
    lines.rewind()?;
    if ranks.is_empty() {
        return Ok(None);
    }
    lines.ranks = Some(RankFilter::All);
    let has_titles = format.is_none() && unsupported::has_counts(lines)?;
    let mut has_counts = |ranks| {
        lines.ranks = Some(ranks);
        let found =
            if has_titles { unsupported::has_counts(lines) } else { is_known(lines, format) };
        // An error is reported later, when the counts are read.
        found.unwrap_or(true)
    };
    // In `perf stat srun -l …`, only the program's output is labelled.
    if has_counts(RankFilter::None) || !has_counts(RankFilter::All) {
        lines.ranks = None;
        return lines.rewind().map(|()| None);
    }
    let first = ranks.into_iter().take(MAX_RANKS).find(|rank| has_counts(RankFilter::Only(*rank)));
    let Some(rank) = first.filter(|rank| !has_counts(RankFilter::AllBut(*rank))) else {
        bail!("{} holds the counts of several ranks, {LABELLED}; {REMEDY}", lines.name());
    };
    lines.ranks = Some(RankFilter::Only(rank));
    lines.rewind()?;
    Ok(Some(Note::new(NoteCode::OneRank, format!("the counts are those of rank {rank} alone"))))
}

/// Whether any importer finds its header or its counts in the file.
fn is_known(lines: &mut Lines, format: Option<&trace::Format>) -> Result<bool> {
    lines.rewind()?;
    Ok(match format {
        Some(format) => trace::has_rows(lines, format),
        None => {
            cern::recognise(lines)? || trace::recognise(lines)?.is_some() || perf::has_rows(lines)?
        }
    })
}
