//! What each run saw of a job or of the node, and which of those views overlap.

use crate::analysis::merge::Spans;
use crate::analysis::metrics::Figures;
use crate::analysis::run::Summary;
use crate::catalog::Table;
use crate::model::Host;

/// What one tool saw of a job or place on one host.
pub struct Piece<'a> {
    pub host: &'a Host,
    pub table: &'a Table,
    /// Pieces of different process sets saw different processes.
    pub process_set: usize,
    pub spans: &'a Spans,
    pub seconds: f64,
    pub figures: Figures<'a>,
}

impl<'a> Piece<'a> {
    pub fn new(summary: Summary<'a>, seconds: f64, spans: &'a Spans, figures: Figures<'a>) -> Self {
        let (host, table) = (summary.host(), summary.cpu_table());
        Self { host, table, process_set: 0, spans, seconds, figures }
    }
}

pub fn by_host<'p, 'a>(pieces: &'p [Piece<'a>]) -> impl Iterator<Item = &'p [Piece<'a>]> + Clone {
    pieces.chunk_by(|a, b| a.host.name == b.host.name)
}

/// Pairs each piece that has a figure with that figure. If several pieces saw one process set of a
/// host at the same time, only the first is kept. The pieces of a host must be next to each other.
pub fn without_overlaps<'p, 'a, T>(
    pieces: &'p [Piece<'a>],
    figure: impl Fn(&'p Piece<'a>) -> Option<T>,
) -> Vec<(&'p Piece<'a>, T)> {
    let mut chosen: Vec<(&Piece, T)> = Vec::new();
    for piece in pieces {
        let mut same_host = chosen.iter().rev().take_while(|(p, _)| p.host.name == piece.host.name);
        if let Some(figure) = figure(piece)
            && !same_host.any(|(other, _)| {
                other.process_set == piece.process_set && other.spans.coincides(piece.spans)
            })
        {
            chosen.push((piece, figure));
        }
    }
    chosen
}

/// The time that the pieces cover.
pub fn covered_seconds<'p, 'a: 'p>(pieces: impl Iterator<Item = &'p Piece<'a>>) -> f64 {
    match pieces.collect::<Vec<_>>()[..] {
        [only] => only.seconds,
        ref all => Spans::union(all.iter().map(|piece| piece.spans)).seconds(),
    }
}

/// The time over which the job's CPU time was measured. A longer trace without CPU time must not
/// dilute the job's rates.
pub fn job_seconds(pieces: &[Piece]) -> f64 {
    match without_overlaps(pieces, |piece| piece.figures.cpu_seconds) {
        timed if timed.is_empty() => covered_seconds(pieces.iter()),
        timed => covered_seconds(timed.iter().map(|(piece, _)| *piece)),
    }
}

/// The same time, plus that of the runs without CPU time that overlap no run with it.
pub fn whole_seconds(pieces: &[Piece]) -> f64 {
    if let [only] = pieces {
        return only.seconds;
    }
    let (timed, mut others): (Vec<_>, Vec<_>) =
        pieces.iter().partition(|piece| piece.figures.cpu_seconds.is_some());
    let beside = Spans::union(timed.iter().map(|piece| piece.spans));
    others.retain(|piece| !piece.spans.coincides(&beside));
    if others.is_empty() {
        job_seconds(pieces)
    } else {
        covered_seconds(timed.into_iter().chain(others))
    }
}
