//! Writes text from a thread of its own, so that neither a slow reader nor a full disk stalls
//! counting. Text waits for both, and a file only ever ends after a whole text.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::sync::Notify;
use trident_core::model::{Note, NoteCode};
use trident_files::background::{BackgroundWriter, Backlog, Next, Shared};

/// The text that may wait for the reader. Past this, new texts are dropped.
const MAX_BYTES: usize = 16 << 20;
/// The memory that a waiting text takes beside its bytes.
const OVERHEAD_BYTES: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Pending {
    texts: Backlog<Box<[u8]>>,
    /// It follows the last of `texts`, and is never dropped for lack of room.
    summary: Vec<u8>,
    /// Why the thread has begun to wait for the disk, until the user has been told.
    delay: Option<io::Error>,
    is_closed: bool,
}

pub struct TextWriter {
    writer: BackgroundWriter<Pending>,
    /// The number of texts that were dropped in a row, and the times of the first and the last.
    dropped: Option<(u64, Timestamp, Timestamp)>,
}

impl TextWriter {
    /// It notifies `closed` when nothing more can be written.
    pub fn start(file: File, closed: Arc<Notify>) -> Result<Self> {
        let mut writing = Writing { file, unfinished: None };
        let step = move |shared: &Shared<Pending>, is_ending| {
            writing.step(shared, is_ending).inspect_err(|_| {
                shared.lock().queue.is_closed = true;
                closed.notify_one();
            })
        };
        let writer = BackgroundWriter::start("output", Pending::default(), || Ok(step))?;
        Ok(Self { writer, dropped: None })
    }

    /// Queues `text`, or drops it. Returns what the user should be told.
    pub fn send(&mut self, text: &[u8]) -> Option<Note> {
        let bytes = (text.len() + OVERHEAD_BYTES).min(MAX_BYTES);
        let mut state = self.writer.lock();
        if state.queue.is_closed {
            return None;
        }
        if state.queue.texts.bytes() + bytes > MAX_BYTES {
            let now = Timestamp::now();
            let (count, first, _) = self.dropped.unwrap_or((0, now, now));
            self.dropped = Some((count + 1, first, now));
            return None;
        }
        state.queue.texts.push(text.into(), bytes);
        drop(state);
        self.writer.wake();
        self.take_dropped().or_else(|| {
            let error = self.writer.lock().queue.delay.take()?;
            let text = format!("Cannot write the output: {error}; keeping it and trying again.");
            Some(Note::new(NoteCode::OutputDelayed, text))
        })
    }

    /// Says what has been dropped, if anything.
    pub fn take_dropped(&mut self) -> Option<Note> {
        let (count, first, last) = self.dropped.take()?;
        let text = format!(
            "The live output lacks {count} of its intervals, from {first:.0} to {last:.0}: its \
             reader fell behind, or its disk was full. The summary is whole."
        );
        Some(Note::new(NoteCode::OutputDropped, text))
    }

    pub fn is_closed(&self) -> bool {
        self.writer.lock().queue.is_closed
    }

    /// Waits until the backlog and then `summary` are written. A closed pipe is not a failure.
    pub fn finish(self, summary: Vec<u8>) -> Result<()> {
        self.writer.lock().queue.summary = summary;
        let is_closed = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
        match self.writer.finish() {
            Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
            written => written.context("cannot write the output"),
        }
    }
}

/// The writing thread's own state.
struct Writing {
    file: File,
    /// The text that found the disk full, and how much of it is in the file.
    unfinished: Option<(Box<[u8]>, usize)>,
}

impl Writing {
    /// Writes one text. It waits for room on the disk for as long as the run lasts.
    fn step(&mut self, shared: &Shared<Pending>, is_ending: bool) -> Result<Next> {
        let is_retry = self.unfinished.is_some();
        let next = || Some((shared.lock().queue.texts.take_next()?, 0));
        let Some((text, mut written)) = self.unfinished.take().or_else(next) else {
            if !is_ending {
                return Ok(Next::Idle(Duration::MAX));
            }
            let summary = std::mem::take(&mut shared.lock().queue.summary);
            write_whole(&mut self.file, &summary, &mut 0).context("its summary is left out")?;
            return Ok(Next::Stop);
        };
        let Err(error) = write_whole(&mut self.file, &text, &mut written) else {
            return Ok(Next::Now);
        };
        let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        if is_ending || !(is_full && self.file.metadata()?.is_file()) {
            let count = shared.lock().queue.texts.count() + 1;
            return Err(error)
                .context(format!("it lacks its last intervals (about {count}) and its summary"));
        }
        if !is_retry {
            shared.lock().queue.delay.get_or_insert(error);
        }
        self.unfinished = Some((text, written));
        Ok(Next::Retry(RETRY_AFTER))
    }
}

/// Writes `text` from the offset `written` on. After a failure it truncates what it wrote. That is
/// impossible for a pipe, or if another writer has appended since; `written` then says where to go on.
fn write_whole(file: &mut File, text: &[u8], written: &mut usize) -> io::Result<()> {
    let (before, length) = (*written, file.metadata()?.len());
    while *written < text.len() {
        match file.write(&text[*written..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => *written += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                let added = (*written - before) as u64;
                if added > 0
                    && file.metadata()?.len() == length + added
                    && file.set_len(length).is_ok()
                {
                    file.seek(SeekFrom::Start(length))?;
                    *written = before;
                }
                return Err(error);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn short_texts_for_a_stalled_reader_count_with_what_holds_them() {
        let (_reader, pipe) = io::pipe().unwrap();
        let mut writer = TextWriter::start(OwnedFd::from(pipe).into(), Arc::default()).unwrap();
        // More than any pipe takes.
        assert!(writer.send(&vec![0; 15 << 20]).is_none());
        let mut is_taken = |_: &i32| writer.send(b"x").is_none() && writer.dropped.is_none();
        let taken = (0..1 << 20).take_while(&mut is_taken).count();
        assert!(taken * size_of::<(Box<[u8]>, usize)>() <= 1 << 20, "{taken}");
    }

    #[test]
    fn once_there_is_room_again_it_says_how_many_texts_were_left_out() {
        let (mut reader, pipe) = io::pipe().unwrap();
        let mut writer = TextWriter::start(OwnedFd::from(pipe).into(), Arc::default()).unwrap();
        for _ in 0..4 {
            assert!(writer.send(&vec![0; 9 << 20]).is_none());
        }
        let reading = std::thread::spawn(move || io::copy(&mut reader, &mut io::sink()).unwrap());
        let note = writer.send(b"x").unwrap();
        assert!(note.code == NoteCode::OutputDropped, "{note:?}");
        assert!(note.text.contains("lacks 3 of"), "{note:?}");
        writer.finish(Vec::new()).unwrap();
        assert_eq!(reading.join().unwrap(), (9 << 20) + 1);
    }
}
