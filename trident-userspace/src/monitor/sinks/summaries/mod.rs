//! `--summary-dir`: files that tell each job's owner about that job.

mod folder;
pub mod name;
mod packer;
mod scheduler;
mod spool;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;

use anyhow::Result;
use trident_core::analysis::Accumulator;
use trident_core::model::{LiveJobs, Note, Record};
use trident_files::caller::Caller;
use trident_files::rights::Rights;

use self::scheduler::SummaryScheduler;
use super::{Needs, Options, Setup, Sink};

struct Summaries {
    /// `None` while the configuration names no folder.
    scheduler: Option<SummaryScheduler>,
    caller: Option<Caller>,
}

pub(super) fn open(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    if setup.options.summary_dir.is_none() && !setup.may_reload {
        return Ok(None);
    }
    let mut sink = Summaries { scheduler: None, caller: setup.caller.cloned() };
    sink.check_reload(setup.options)?;
    sink.configure(setup.options)?;
    Ok(Some(Box::new(sink)))
}

impl Summaries {
    fn new_folder<'a>(&self, options: &'a Options) -> Option<&'a PathBuf> {
        let old = self.scheduler.as_ref().map(|scheduler| &scheduler.writer.folder);
        options.summary_dir.as_ref().filter(|folder| Some(*folder) != old)
    }

    /// Returns the scheduler if it is new.
    fn configure(&mut self, options: &Options) -> Result<Option<&mut SummaryScheduler>> {
        let new_folder = self.new_folder(options);
        if let Some(folder) = new_folder {
            let owner =
                self.caller.as_ref().map_or_else(Rights::own, |caller| caller.rights.clone());
            let new = SummaryScheduler::start(folder.clone(), owner)?;
            self.scheduler.iter().for_each(|old| new.writer.take_over(&old.writer));
            self.scheduler = Some(new);
        }
        self.scheduler.take_if(|_| options.summary_dir.is_none());
        let Some(scheduler) = &mut self.scheduler else { return Ok(None) };
        scheduler.writer.outbox.lock().queue.keep_for = options.keep_for;
        Ok(new_folder.and(Some(scheduler)))
    }
}

impl Sink for Summaries {
    fn needs(&self) -> Needs {
        Needs::Timelines
    }

    fn is_wanted(&self) -> bool {
        self.scheduler.is_some()
    }

    fn observe(&mut self, record: &Record, run: &Accumulator) -> Result<()> {
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.push(record, run));
        Ok(())
    }

    fn commit(&mut self, _: Vec<Record>, _: &LiveJobs) -> Vec<Note> {
        self.scheduler.iter_mut().flat_map(|scheduler| scheduler.notes.drain(..)).collect()
    }

    fn check_reload(&self, options: &Options) -> Result<()> {
        self.new_folder(options).map_or(Ok(()), |top| folder::make_top(top, self.caller.clone()))
    }

    fn reload(&mut self, options: &Options, live: &LiveJobs, run: &Accumulator) -> Result<()> {
        if let Some(scheduler) = self.configure(options)? {
            live.opening_records().iter().for_each(|record| scheduler.push(record, run));
        }
        Ok(())
    }

    fn finish(self: Box<Self>, run: &Accumulator) -> Result<()> {
        self.scheduler.map_or(Ok(()), |scheduler| scheduler.finish(run))
    }
}
