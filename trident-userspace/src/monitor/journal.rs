//! Lines for whoever looks after the collector, on standard error.

use std::{
    collections::BTreeMap,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use super::writer::Writer;
use crate::{
    model::{Note, Record},
    output::printable,
};

/// Trouble that lasts is noted in every interval, and said this often.
const REPEAT_AFTER: Duration = Duration::from_hours(1);

pub struct Journal {
    writer: Writer,
    said: BTreeMap<Note, Instant>,
}

impl Journal {
    pub fn start() -> io::Result<Self> {
        let writer = Writer::start(io::stderr().as_fd().try_clone_to_owned()?.into())?;
        Ok(Self { writer, said: BTreeMap::new() })
    }

    pub fn say(&self, text: &str) {
        let lines: Vec<_> = text.lines().map(printable).collect();
        self.writer.send(format!("trident-bpf: {}\n", lines.join("\n")).into());
    }

    pub fn has_said(&mut self, note: &Note) {
        self.said.retain(|_, when| when.elapsed() < REPEAT_AFTER);
        self.said.insert(note.clone(), Instant::now());
    }

    /// Says the notes that a record holds.
    pub fn push(&mut self, record: &Record) {
        for note in record.notes() {
            if self.said.get(note).is_none_or(|when| when.elapsed() >= REPEAT_AFTER) {
                self.has_said(note);
                self.say(&note.text);
            }
        }
    }

    /// Waits for whoever reads it.
    pub fn finish(self) {
        // There is nowhere else to say that it failed.
        let _ = self.writer.finish(|_| Ok(()));
    }
}
