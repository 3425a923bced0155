//! `--output-dir`: a recording for each day, each of them whole in itself.

use anyhow::Result;
use jiff::{civil::Date, tz::TimeZone};
use trident_core::model::{Note, Record};
use trident_files::caller::Caller;
use trident_store::recording::{Archive, Recorder};

use super::roll::Roll;

pub struct Daily {
    pub recorder: Recorder,
    zone: TimeZone,
    day: Option<Date>,
}

impl Daily {
    pub fn start(archive: Archive, caller: Option<Caller>) -> Result<Self> {
        let recorder = Recorder::start_archive(archive, caller)?;
        Ok(Self { recorder, zone: TimeZone::system(), day: None })
    }

    /// Takes the records of one interval, of which `roll` does not know yet.
    pub fn send(&mut self, records: Vec<Record>, roll: &Roll) -> Option<Note> {
        let day = Some(self.zone.to_datetime(roll.now).date());
        if self.recorder.begin_file(day != self.day, || roll.call()) {
            self.day = day;
        }
        self.recorder.send(records)
    }
}
