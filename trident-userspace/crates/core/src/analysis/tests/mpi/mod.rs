//! MPI calls, against figures worked by hand.

mod communicators;
mod figures;
mod notes;
mod runs;

use super::after;
use crate::analysis::mpi::MpiReport;
use crate::analysis::mpi::example::run;
use crate::analysis::{Per, Report};
use crate::model::MpiCalls;

/// Looks at the summary of a live run, for processors of 4 × 10⁹ instructions a second.
fn live<T>(calls: MpiCalls, look: impl FnOnce(&MpiReport) -> T) -> T {
    let run = after(Per::Job, &run("a", 0, calls));
    let mut report = Report::from(run.summary());
    report.set_processor_speed(4e9);
    look(report.jobs[0].mpi.as_ref().unwrap())
}

fn codes(mpi: &MpiReport) -> Vec<String> {
    mpi.notes.iter().map(|note| note.code.to_string()).collect()
}
