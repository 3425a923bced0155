//! Lines for whoever looks after the collector, on standard error.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use trident_core::model::{Note, Record};
use trident_render::printable;

use super::writer::Writer;

/// Trouble that lasts is noted in every interval, and said this often.
const REPEAT_AFTER: Duration = Duration::from_hours(1);
/// Within that time. A note can hold a name that a job chose, so there is no end to them.
const MAX_PER_CODE: usize = 16;

pub struct Journal {
    writer: Writer,
    said: BTreeMap<Note, Instant>,
}

impl Journal {
    pub fn start() -> io::Result<Self> {
        Self::to(io::stderr().as_fd().try_clone_to_owned()?.into())
    }

    fn to(file: File) -> io::Result<Self> {
        Ok(Self { writer: Writer::start(file)?, said: BTreeMap::new() })
    }

    pub fn say(&mut self, text: &str) {
        let lines: Vec<_> = text.lines().map(printable).collect();
        self.writer.send(format!("trident-bpf: {}\n", lines.join("\n")).as_bytes());
    }

    pub fn has_said(&mut self, note: &Note) {
        self.forget_old();
        self.said.insert(note.clone(), Instant::now());
    }

    fn forget_old(&mut self) {
        self.said.retain(|_, when| when.elapsed() < REPEAT_AFTER);
    }

    /// Says the notes that a record holds.
    pub fn push(&mut self, record: &Record) {
        for note in record.notes() {
            self.forget_old();
            let alike = self.said.keys().filter(|said| said.code == note.code).count();
            if alike < MAX_PER_CODE && !self.said.contains_key(note) {
                self.has_said(note);
                // On one line, so that no name in it can pass for a line of ours.
                self.say(&printable(&note.text));
            }
        }
    }

    /// Waits for whoever reads it.
    pub fn finish(self) {
        // There is nowhere else to say that it failed.
        let _ = self.writer.finish(|_| Ok(()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use trident_core::model::NoteCode;

    #[test]
    fn names_that_a_job_chose_neither_flood_it_nor_begin_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut journal = Journal::to(file.reopen().unwrap()).unwrap();
        for number in 0..1000 {
            journal
                .push(&Record::Note(Note::new(NoteCode::Paused, format!("{number}\n<0>\x1b[2J"))));
        }
        journal.push(&Record::Note(Note::new(NoteCode::CpuLimit, "Still heard.")));
        assert_eq!(journal.said.len(), 17);
        journal.finish();
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(text.lines().all(|line| line.starts_with("trident-bpf: ")), "{text}");
        assert!(text.ends_with("Still heard.\n") && !text.contains('\x1b'), "{text}");
    }
}
