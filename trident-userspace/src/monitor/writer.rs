//! Writes the live output from a thread of its own, so that a slow reader never stalls counting.

use std::{
    env,
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    os::fd::AsFd,
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::model::Note;

/// The text that may wait for the reader. Past this, intervals are left out of the live output.
const BACKLOG_BYTES: u32 = 16 << 20;

pub struct Destination(File);

impl Destination {
    /// The log file, or else the standard stream that a COMMAND's own output does not use.
    pub fn choose(log: Option<File>, has_command: bool) -> io::Result<Self> {
        Ok(Self(match log {
            Some(file) => file,
            None if has_command => io::stderr().as_fd().try_clone_to_owned()?.into(),
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        }))
    }

    pub fn wants_colour(&self) -> bool {
        self.0.is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|name| name != "dumb")
    }
}

pub struct Writer {
    queue: mpsc::UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    thread: JoinHandle<io::Result<File>>,
}

impl Writer {
    pub fn start(Destination(mut file): Destination) -> io::Result<Self> {
        let (queue, mut texts) = mpsc::unbounded_channel::<(Bytes, OwnedSemaphorePermit)>();
        let thread = thread::Builder::new().name("output".to_owned()).spawn(move || {
            while let Some((text, _room)) = texts.blocking_recv() {
                file.write_all(&text)?;
            }
            Ok(file)
        })?;
        Ok(Self { queue, room: Arc::new(Semaphore::new(BACKLOG_BYTES as usize)), thread })
    }

    /// Queues `text`, or drops it and returns a note that says so.
    pub fn send(&self, text: Bytes) -> Option<Note> {
        let size = u32::try_from(text.len()).unwrap_or(u32::MAX).min(BACKLOG_BYTES);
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
