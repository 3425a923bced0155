//! The latest notes, gaps and markers of a run, from which a single job's report picks its own.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Gap, Marker, Note, NoteCode, Record};

/// Of the notes after the header, these concern jobs: lasting notes hold from then on, and passing
/// notes describe one moment. All other notes are about the collector's own outputs.
pub const LASTING: [NoteCode; 2] = [NoteCode::SharedCounters, NoteCode::CpuUncounted];
const PASSING: [NoteCode; 3] = [NoteCode::Overflow, NoteCode::CgroupOverflow, NoteCode::CpuHotplug];
const MAX_EVENTS: usize = 1000;

/// Each note is kept with the number of samples before it.
#[derive(Default)]
pub struct RecentEvents {
    pub notes: BTreeMap<NoteCode, (u64, Note)>,
    pub gaps: VecDeque<Gap>,
    pub markers: VecDeque<Marker>,
}

impl RecentEvents {
    pub fn push(&mut self, record: &Record, number: u64) {
        fn keep<T: Clone>(list: &mut VecDeque<T>, event: &T) {
            list.drain(..usize::from(list.len() == MAX_EVENTS));
            list.push_back(event.clone());
        }
        match record {
            Record::Gap(gap) => match self.gaps.back_mut() {
                Some(last) if last.is_continued_by(gap) => last.end = gap.end,
                _ => keep(&mut self.gaps, gap),
            },
            Record::Marker(marker) => keep(&mut self.markers, marker),
            Record::Note(note) if LASTING.iter().chain(&PASSING).any(|code| *code == note.code) => {
                self.notes.insert(note.code.clone(), (number, note.clone()));
            }
            _ => {}
        }
    }
}
