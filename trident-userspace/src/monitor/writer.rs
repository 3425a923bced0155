//! Writes the live output from a thread of its own, so that a slow reader never stalls counting.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::model::Note;

/// The text that may wait for the reader. Past this, intervals are left out of the live output.
const BACKLOG_BYTES: u32 = 16 << 20;
/// What a text costs beside its bytes.
const ENTRY_BYTES: usize = 64;

pub struct Writer {
    queue: mpsc::UnboundedSender<(Box<[u8]>, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    thread: JoinHandle<io::Result<File>>,
}

impl Writer {
    pub fn start(mut file: File) -> io::Result<Self> {
        let (queue, mut texts) = mpsc::unbounded_channel::<(Box<[u8]>, OwnedSemaphorePermit)>();
        let thread = thread::Builder::new().name("output".to_owned()).spawn(move || {
            while let Some((text, _room)) = texts.blocking_recv() {
                file.write_all(&text)?;
            }
            Ok(file)
        })?;
        Ok(Self { queue, room: Arc::new(Semaphore::new(BACKLOG_BYTES as usize)), thread })
    }

    /// Queues `text`, or drops it and returns a note that says so.
    pub fn send(&self, text: &[u8]) -> Option<Note> {
        // A copy has no room to spare, which would not count towards the backlog.
        let text = Box::<[u8]>::from(text);
        let size = u32::try_from(text.len() + ENTRY_BYTES).unwrap_or(u32::MAX).min(BACKLOG_BYTES);
        let Ok(room) = self.room.clone().try_acquire_many_owned(size) else {
            let text =
                "The reader of the output fell behind and missed intervals; the summary is whole.";
            return Some(Note::new("output_dropped", text));
        };
        // A thread that has failed shows in `closed`, and says why in `finish`.
        let _ = self.queue.send((text, room));
        None
    }

    /// Returns once nothing more can be written.
    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    /// Waits for the backlog, and has `last` write what follows it. A closed pipe is no failure.
    pub fn finish(self, last: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        drop(self.queue);
        let file = self.thread.join().map_err(|_| anyhow!("the output thread panicked"))?;
        match file.map(BufWriter::new).and_then(|mut out| last(&mut out).and_then(|()| out.flush()))
        {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the output"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn short_texts_for_a_stalled_reader_count_with_what_holds_them() {
        let (_reader, pipe) = io::pipe().unwrap();
        let writer = Writer::start(OwnedFd::from(pipe).into()).unwrap();
        // More than any pipe takes.
        assert!(writer.send(&vec![0; 15 << 20]).is_none());
        let taken = (0..1 << 20).take_while(|_| writer.send(b"x").is_none()).count();
        assert!(taken * size_of::<(Box<[u8]>, OwnedSemaphorePermit)>() <= 1 << 20, "{taken}");
    }
}
