//! Writes the live output from a thread of its own, so that neither a slow reader nor a full disk
//! stalls counting. Text waits for both, and a file only ever ends after a whole text.

use std::{
    fs::File,
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    sync::{Arc, mpsc as blocking},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use trident_core::model::{Note, NoteCode};

/// The text that may wait for the reader. Past this, intervals are left out of the live output.
const BACKLOG_BYTES: u32 = 16 << 20;
/// What a text costs beside its bytes.
const ENTRY_BYTES: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(200);

type Entry = (Box<[u8]>, OwnedSemaphorePermit);

pub struct Writer {
    queue: mpsc::UnboundedSender<Entry>,
    room: Arc<Semaphore>,
    thread: JoinHandle<Result<File>>,
    /// Why the thread has begun to wait for the disk.
    delays: blocking::Receiver<io::Error>,
    left_out: Option<LeftOut>,
}

/// The texts that have found no room, since the last that did.
struct LeftOut {
    count: u64,
    first: Timestamp,
    last: Timestamp,
}

impl Writer {
    pub fn start(file: File) -> io::Result<Self> {
        let ((queue, texts), (delayed, delays)) =
            (mpsc::unbounded_channel(), blocking::sync_channel(1));
        let write = move || write_queue(file, texts, &delayed);
        let thread = thread::Builder::new().name("output".to_owned()).spawn(write)?;
        let room = Arc::new(Semaphore::new(BACKLOG_BYTES as usize));
        Ok(Self { queue, room, thread, delays, left_out: None })
    }

    /// Queues `text`, or drops it. Returns what the user should be told.
    pub fn send(&mut self, text: &[u8]) -> Option<Note> {
        // A copy has no room to spare, which would not count towards the backlog.
        let text = Box::<[u8]>::from(text);
        let size = u32::try_from(text.len() + ENTRY_BYTES).unwrap_or(u32::MAX).min(BACKLOG_BYTES);
        let Ok(room) = self.room.clone().try_acquire_many_owned(size) else {
            let now = Timestamp::now();
            let left_out = self.left_out.get_or_insert(LeftOut { count: 0, first: now, last: now });
            (left_out.count, left_out.last) = (left_out.count + 1, now);
            return None;
        };
        // A thread that has failed shows in `closed`, and says why in `finish`.
        let _ = self.queue.send((text, room));
        self.take_left_out().or_else(|| {
            let error = self.delays.try_recv().ok()?;
            let text = format!("Cannot write the output: {error}; keeping it and trying again.");
            Some(Note::new(NoteCode::OutputDelayed, text))
        })
    }

    /// Says what has been dropped, if anything.
    pub fn take_left_out(&mut self) -> Option<Note> {
        let LeftOut { count, first, last } = self.left_out.take()?;
        let text = format!(
            "The live output lacks {count} of its intervals, from {first:.0} to {last:.0}: its \
             reader fell behind, or its disk was full. The summary is whole."
        );
        Some(Note::new(NoteCode::OutputDropped, text))
    }

    /// Returns once nothing more can be written.
    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    /// Waits for the backlog, and has `last` write what follows it. A closed pipe is no failure.
    pub fn finish(self, last: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Result<()> {
        drop(self.queue);
        let file = self.thread.join().map_err(|_| anyhow!("the output thread panicked"))?;
        let written = file.and_then(|mut file| {
            let mut text = Vec::new();
            last(&mut text)?;
            write_whole(&mut file, &text, &mut 0).context("its summary is left out")
        });
        let is_closed = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
        match written {
            Err(error) if error.downcast_ref().is_some_and(is_closed) => Ok(()),
            written => written.context("cannot write the output"),
        }
    }
}

/// Waits for room on the disk for as long as the run lasts.
fn write_queue(
    mut file: File,
    mut texts: mpsc::UnboundedReceiver<Entry>,
    delayed: &blocking::SyncSender<io::Error>,
) -> Result<File> {
    let is_plain = file.metadata()?.is_file();
    while let Some((text, _room)) = texts.blocking_recv() {
        let (mut written, mut is_told) = (0, false);
        loop {
            let is_last_try = texts.is_closed();
            let Err(error) = write_whole(&mut file, &text, &mut written) else { break };
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            if is_last_try || !(is_plain && is_full) {
                let count = texts.len() + 1;
                return Err(error).context(format!(
                    "it lacks its last intervals (about {count}) and its summary"
                ));
            }
            if !std::mem::replace(&mut is_told, true) {
                // One that has not been told yet says the same.
                let _ = delayed.try_send(error);
            }
            thread::sleep(RETRY_AFTER);
        }
    }
    Ok(file)
}

/// Writes `text` from `written` on. After a failure, what this call wrote is taken back, unless it is
/// no file or another writer has added to it since; `written` then tells where to go on.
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
        let mut writer = Writer::start(OwnedFd::from(pipe).into()).unwrap();
        // More than any pipe takes.
        assert!(writer.send(&vec![0; 15 << 20]).is_none());
        let mut is_taken = |_: &i32| writer.send(b"x").is_none() && writer.left_out.is_none();
        let taken = (0..1 << 20).take_while(&mut is_taken).count();
        assert!(taken * size_of::<Entry>() <= 1 << 20, "{taken}");
    }

    #[test]
    fn once_there_is_room_again_it_says_how_many_texts_were_left_out() {
        let (mut reader, pipe) = io::pipe().unwrap();
        let mut writer = Writer::start(OwnedFd::from(pipe).into()).unwrap();
        for _ in 0..4 {
            assert!(writer.send(&vec![0; 9 << 20]).is_none());
        }
        let reading = thread::spawn(move || io::copy(&mut reader, &mut io::sink()).unwrap());
        let note = writer.send(b"x").unwrap();
        assert!(
            note.code == NoteCode::OutputDropped && note.text.contains("lacks 3 of"),
            "{note:?}"
        );
        writer.finish(|_| Ok(())).unwrap();
        assert_eq!(reading.join().unwrap(), (9 << 20) + 1);
    }
}
