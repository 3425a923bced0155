//! Where a run's records go: one trait, and one list of its implementations.

mod files;
mod journal;
mod live;
pub mod prometheus;
mod recording;
pub mod summaries;
mod text_writer;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Notify;
use trident_core::analysis::Accumulator;
use trident_core::model::{LiveJobs, Note, Record};
use trident_files::caller::Caller;

pub use self::files::Files;
use super::Options;

/// They are opened, fed and reloaded in this order.
///
/// Prometheus is first, since only its reload can still fail after the checks. Those that replace a
/// file come after those that may fail to open. The live output is last, so that it shows the
/// others' notes at once, and its reader holds up none of them at the end.
const SINKS: [Open; 7] = [
    prometheus::open,
    live::open_summary_file,
    summaries::open,
    recording::open_archive,
    recording::open_file,
    journal::open,
    live::open,
];

/// Returns `None` if the options do not ask for the sink, and no reload can.
type Open = fn(&mut Setup) -> Result<Option<Box<dyn Sink>>>;

struct Setup<'a> {
    options: &'a Options,
    files: Files,
    caller: Option<&'a Caller>,
    may_reload: bool,
    /// Has the counting thread call [`Sinks::serve`].
    wakeup: Arc<Notify>,
}

/// What a sink takes. The collector does no work that no sink needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    /// Its own copy of the records, in [`Sink::commit`].
    Records,
    /// The run's totals.
    Totals,
    /// The totals, and each job's history, for a report on that job alone.
    Timelines,
}

/// The counting thread calls a sink, so none may wait for a disk or a reader before `finish`.
#[expect(unused_variables, reason = "the names document the arguments")]
trait Sink: Send {
    fn needs(&self) -> Needs;

    /// Whether counting should go on for the sake of this sink.
    fn is_wanted(&self) -> bool;

    /// Looks at a record that `run` has just taken.
    fn observe(&mut self, record: &Record, run: &Accumulator) -> Result<()> {
        Ok(())
    }

    /// Follows an interval's last record, while `live` still holds what ended in the interval.
    /// Returns what the user should be told.
    fn commit(&mut self, records: Vec<Record>, live: &LiveJobs) -> Vec<Note> {
        Vec::new()
    }

    /// Passes on a message that is for the administrator, and no part of the run.
    fn say(&mut self, message: &str) {}

    /// Does the work for which it woke the counting thread.
    fn serve(&mut self, run: &Accumulator) {}

    /// Fails if [`Self::reload`] would.
    fn check_reload(&self, options: &Options) -> Result<()> {
        Ok(())
    }

    /// Takes on new options. After a failure, nothing has changed.
    fn reload(&mut self, options: &Options, live: &LiveJobs, run: &Accumulator) -> Result<()> {
        Ok(())
    }

    /// A note that the final summaries should hold.
    fn last_note(&mut self) -> Option<Note> {
        None
    }

    /// Writes what is left, and waits for it.
    fn finish(self: Box<Self>, run: &Accumulator) -> Result<()>;
}

pub struct Sinks {
    all: Vec<Box<dyn Sink>>,
    /// It stays empty unless a sink needs totals.
    run: Accumulator,
    needs: Needs,
    wakeup: Arc<Notify>,
}

impl Sinks {
    pub fn open(
        files: Files,
        options: &Options,
        caller: Option<&Caller>,
        may_reload: bool,
    ) -> Result<Self> {
        let mut setup = Setup { options, files, caller, may_reload, wakeup: Arc::default() };
        let all = SINKS.iter().filter_map(|open| open(&mut setup).transpose());
        let all = all.collect::<Result<Vec<_>>>()?;
        let needs = all.iter().map(|sink| sink.needs()).max().unwrap_or(Needs::Nothing);
        let run = Accumulator::new(options.per, options.catalog.clone());
        let run = if needs == Needs::Timelines { run.with_timelines() } else { run };
        Ok(Self { all, run, needs, wakeup: setup.wakeup })
    }

    /// Hands out the opening records, or those of one interval.
    pub fn publish(&mut self, mut records: Vec<Record>, live: &LiveJobs) -> Result<()> {
        records.iter().try_for_each(|record| self.observe(record))?;
        let last_taker = self.all.iter().rposition(|sink| sink.needs() == Needs::Records);
        for at in 0..self.all.len() {
            let takes_records = self.all[at].needs() == Needs::Records;
            let copy = match takes_records {
                true if Some(at) == last_taker => std::mem::take(&mut records),
                true => records.clone(),
                false => Vec::new(),
            };
            for note in self.all[at].commit(copy, live).into_iter().map(Record::Note) {
                self.observe(&note)?;
                // One recording's trouble goes into the next recording too.
                records.extend(takes_records.then_some(note));
            }
        }
        Ok(())
    }

    fn observe(&mut self, record: &Record) -> Result<()> {
        if self.needs >= Needs::Totals {
            self.run.push(record);
        }
        self.all.iter_mut().try_for_each(|sink| sink.observe(record, &self.run))
    }

    pub fn say(&mut self, message: &str) {
        self.all.iter_mut().for_each(|sink| sink.say(message));
    }

    pub fn are_wanted(&self) -> bool {
        self.all.iter().any(|sink| sink.is_wanted())
    }

    /// Returns when a sink has work for [`Self::serve`], or is no longer wanted.
    pub async fn woken(&self) {
        self.wakeup.notified().await;
    }

    pub fn serve(&mut self) {
        self.all.iter_mut().for_each(|sink| sink.serve(&self.run));
    }

    /// After a failure, nothing has changed.
    pub fn reload(&mut self, options: &Options, live: &LiveJobs) -> Result<()> {
        self.all.iter().try_for_each(|sink| sink.check_reload(options))?;
        self.all.iter_mut().try_for_each(|sink| sink.reload(options, live, &self.run))
    }

    /// Finishes every sink, even after one has failed, and returns the first failure.
    pub fn finish(mut self) -> Result<()> {
        let notes: Vec<_> = self.all.iter_mut().filter_map(|sink| sink.last_note()).collect();
        let observed = notes.into_iter().try_for_each(|note| self.observe(&Record::Note(note)));
        // Recordings first: if we are killed meanwhile, everything else can be made from them.
        self.all.sort_by_key(|sink| sink.needs() != Needs::Records);
        self.all.into_iter().map(|sink| sink.finish(&self.run)).fold(observed, Result::and)
    }
}
