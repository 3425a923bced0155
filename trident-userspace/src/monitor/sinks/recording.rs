//! `--output`, which is one recording, and `--output-dir`, which has one for each day.

use std::thread;

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use trident_core::analysis::Accumulator;
use trident_core::model::{LiveJobs, Note, Record};
use trident_files::caller::Caller;
use trident_store::recording::{Archive, Recorder};

use super::{Needs, Options, Setup, Sink};

pub(super) fn open_file(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    let Some(path) = setup.options.recording.clone() else { return Ok(None) };
    let (force, caller) = (setup.options.force, setup.caller.cloned());
    Ok(Some(Box::new(Recorder::start(path, force, caller, setup.files.readers)?)))
}

impl Sink for Recorder {
    fn needs(&self) -> Needs {
        Needs::Records
    }

    fn is_wanted(&self) -> bool {
        true
    }

    fn commit(&mut self, records: Vec<Record>, _: &LiveJobs) -> Vec<Note> {
        self.send(records).into_iter().collect()
    }

    fn finish(self: Box<Self>, _: &Accumulator) -> Result<()> {
        Recorder::finish(*self)
    }
}

/// Each day's file is a whole recording by itself.
struct Daily {
    /// `None` while the configuration names no folder.
    open: Option<(Archive, Recorder)>,
    caller: Option<Caller>,
    zone: TimeZone,
    /// The day of the present file.
    day: Option<Date>,
}

pub(super) fn open_archive(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    if setup.options.archive.is_none() && !setup.may_reload {
        return Ok(None);
    }
    let caller = setup.caller.cloned();
    let mut daily = Daily { open: None, caller, zone: TimeZone::system(), day: None };
    daily.configure(setup.options.archive.clone())?;
    Ok(Some(Box::new(daily)))
}

impl Daily {
    fn configure(&mut self, archive: Option<Archive>) -> Result<()> {
        match (self.open.take(), archive) {
            (Some((old, mut recorder)), Some(new)) => {
                if old != new {
                    recorder.set_archive(new.clone());
                }
                self.open = Some((new, recorder));
            }
            (None, Some(new)) => {
                let recorder = Recorder::start_archive(new.clone(), self.caller.clone())?;
                (self.open, self.day) = (Some((new, recorder)), None);
            }
            (Some((_, recorder)), None) => drop(thread::Builder::new().spawn(|| recorder.finish())),
            (None, None) => {}
        }
        Ok(())
    }
}

impl Sink for Daily {
    fn needs(&self) -> Needs {
        if self.open.is_some() { Needs::Records } else { Needs::Nothing }
    }

    fn is_wanted(&self) -> bool {
        self.open.is_some()
    }

    fn commit(&mut self, records: Vec<Record>, live: &LiveJobs) -> Vec<Note> {
        // A file is made only when there is an interval to put into it, and gets its own header.
        let is_opening = matches!(records.first(), Some(Record::Header(_)));
        let Some((_, recorder)) = self.open.as_mut().filter(|_| !is_opening) else {
            return Vec::new();
        };
        let day = Some(self.zone.to_datetime(live.now).date());
        if recorder.begin_file(day != self.day, || live.opening_records()) {
            self.day = day;
        }
        recorder.commit(records, live)
    }

    fn reload(&mut self, options: &Options, _: &LiveJobs, _: &Accumulator) -> Result<()> {
        self.configure(options.archive.clone())
    }

    fn finish(self: Box<Self>, _: &Accumulator) -> Result<()> {
        self.open.map_or(Ok(()), |(_, recorder)| recorder.finish())
    }
}
