//! Profiles added up, within limits on memory.

use crate::model::profile::{Frame, FrameId, Path, PathId, Thread, ThreadId, mark};
use crate::model::{Note, NoteCode, Profile};

/// How large a sum may grow. Samples past a limit are kept, but under a catch-all path or thread.
#[derive(Clone, Copy)]
pub struct Limits {
    pub paths: usize,
    pub threads: usize,
    /// Pairs of a path and a thread.
    pub weights: usize,
}

impl Limits {
    /// For a job on one host, in a collector that runs for months.
    pub const LIVE: Self = Self { paths: 1 << 17, threads: 1 << 11, weights: 1 << 18 };
    /// For a job on all its hosts, in a report.
    pub const MERGED: Self = Self { paths: 1 << 20, threads: 1 << 16, weights: 1 << 22 };

    /// Adds `more` to `sum`, in a time that depends only on the size of `more`. An invalid id is
    /// treated as if it were past the limit.
    ///
    /// # Errors
    /// If the two sampled different events, which leaves `sum` as it was.
    pub fn add(self, sum: &mut Profile, more: &Profile) -> Result<(), Note> {
        if sum.weights.is_empty() {
            sum.event.clone_from(&more.event);
        } else if sum.event != more.event {
            let text = format!(
                "A job was sampled by {} in one run and by {} in another. Its call paths are those \
                 of {0}; report on the other recording alone to see its own.",
                sum.event, more.event
            );
            return Err(Note::new(NoteCode::MixedSampleEvents, text));
        }
        let paths = self.paths(sum, more);
        let threads: Vec<_> = more.threads.iter().map(|thread| self.thread(sum, thread)).collect();
        for ((path, thread), weight) in &more.weights {
            let path = (paths.get(path.0).copied().flatten())
                .unwrap_or_else(|| sum.path(None, &Frame::mark(mark::OTHER_PATHS)));
            let has_room = |thread: &ThreadId| {
                sum.weights.len() < self.weights || sum.weights.contains_key(&(path, *thread))
            };
            match threads.get(thread.0).copied().flatten().filter(has_room) {
                Some(thread) => *sum.weights.entry((path, thread)).or_default() += weight,
                None => sum.charge(path, &Thread::default(), weight),
            }
        }
        Ok(())
    }

    /// Finds the id in `sum` of each path of `more`, and adds the path if there is room.
    fn paths(self, sum: &mut Profile, more: &Profile) -> Vec<Option<PathId>> {
        let mut frames: Vec<_> = more.frames.iter().map(|f| sum.frames.get_index_of(f)).collect();
        let mut ids: Vec<Option<PathId>> = Vec::with_capacity(more.paths.len());
        for path in &more.paths {
            let mut find = || {
                let parent = match path.parent {
                    Some(parent) => Some((*ids.get(parent.0)?)?),
                    None => None,
                };
                let known = frames.get_mut(path.frame.0)?;
                // Lost samples must be reported even when the sum is full.
                let frame = &more.frames[path.frame.0];
                let is_lost = parent.is_none() && *frame == Frame::mark(mark::LOST);
                if sum.paths.len() >= self.paths && !is_lost {
                    return sum.paths.get_index_of(&Path { parent, frame: FrameId((*known)?) });
                }
                let frame = *known.get_or_insert_with(|| sum.frames.insert_full(frame.clone()).0);
                Some(sum.paths.insert_full(Path { parent, frame: FrameId(frame) }).0)
            };
            let found = find().map(PathId);
            ids.push(found);
        }
        ids
    }

    fn thread(self, sum: &mut Profile, thread: &Thread) -> Option<ThreadId> {
        let known = sum.threads.get_index_of(thread);
        let has_room = sum.threads.len() < self.threads;
        known.or_else(|| has_room.then(|| sum.threads.insert_full(thread.clone()).0)).map(ThreadId)
    }
}
