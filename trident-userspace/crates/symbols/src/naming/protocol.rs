//! The messages between the collector and its child. The collector validates every reply.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trident_core::model::profile::{Frame, FrameKind};

pub use crate::source::{Detail, FileSystem};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Longer names are cut short, and a deeper chain of frames loses its middle.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_FRAMES: usize = 128;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The binary's descriptor is attached.
    Name {
        id: u64,
        path: OsString,
        detail: Detail,
        offsets: Vec<u64>,
    },
    /// Answers [`Reply::Open`]. The file's descriptor is attached if it was found.
    Opened,
    Forget(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Says whether the child could confine itself.
    Started(Result<(), String>),
    Open(FileSystem, OsString),
    Named(Result<PackedFrames, String>),
}

/// The frames of several instructions, with each string stored once.
#[derive(Default, Serialize, Deserialize)]
pub struct PackedFrames {
    texts: Vec<Arc<str>>,
    /// Each frame's kind, name, file and line. The name and file are indices into `texts`.
    frames: Vec<Vec<(u8, u32, u32, u32)>>,
}

impl PackedFrames {
    pub fn pack(named: impl Iterator<Item = Vec<Frame>>) -> Self {
        let mut texts = IndexSet::<Arc<str>, foldhash::fast::RandomState>::default();
        let mut index = |text| u32::try_from(texts.insert_full(text).0).unwrap_or(u32::MAX);
        let mut pack = |frame: Frame| {
            let kind = (0..).zip(FrameKind::ALL).find(|(_, kind)| *kind == frame.kind);
            (kind.map_or(0, |kind| kind.0), index(frame.name), index(frame.file), frame.line)
        };
        let frames = named.map(|mut frames| {
            if frames.len() > MAX_FRAMES {
                frames.drain(MAX_FRAMES / 2..frames.len() - MAX_FRAMES / 2);
            }
            frames.into_iter().map(&mut pack).collect()
        });
        let frames = frames.collect();
        Self { texts: texts.iter().map(|text| shorten(text).into()).collect(), frames }
    }

    /// Returns `None` unless [`Self::pack`] could have made this from `count` instructions.
    pub fn unpack(&self, count: usize, module: &Arc<str>) -> Option<Vec<Vec<Frame>>> {
        let text = |index: u32| {
            self.texts.get(index as usize).filter(|text| text.len() <= MAX_TEXT_BYTES).cloned()
        };
        let frame = |&(kind, name, file, line): &(u8, u32, u32, u32)| {
            let kind = *FrameKind::ALL.get(usize::from(kind))?;
            let frame =
                Frame { kind, name: text(name)?, file: text(file)?, line, module: module.clone() };
            (!matches!(kind, FrameKind::Kernel | FrameKind::Mark)).then_some(frame)
        };
        let is_valid = self.frames.len() == count
            && self.frames.iter().all(|frames| (1..=MAX_FRAMES).contains(&frames.len()));
        is_valid.then(|| self.frames.iter().map(|all| all.iter().map(frame).collect()).collect())?
    }
}

pub fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// Carries messages that are prefixed by their length, each with at most one descriptor attached.
pub struct Channel {
    pub socket: UnixStream,
    pub deadline: Option<Instant>,
}

impl Channel {
    pub fn send(&mut self, message: &impl Serialize, file: Option<&File>) -> io::Result<()> {
        let body = postcard::to_allocvec(message).map_err(io::Error::other)?;
        let length = body.len().to_ne_bytes();
        let files = file.map(|file| [file.as_raw_fd()]);
        let rights = files.as_ref().map(|files| ControlMessage::ScmRights(files));
        self.set_timeouts()?;
        let (socket, start) = (self.socket.as_raw_fd(), [IoSlice::new(&length)]);
        let sent = sendmsg::<()>(socket, &start, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
        self.write_all(&length[sent..])?;
        self.write_all(&body)
    }

    /// The kernel closes any descriptor that was attached to the message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_rest([0; _], 0)
    }

    pub fn receive_with_file<T: DeserializeOwned>(&mut self) -> io::Result<(T, Option<File>)> {
        let mut length = [0; _];
        let (read, file) = sys::receive_descriptor(self.socket.as_fd(), &mut length)?;
        Ok((self.receive_rest(length, read)?, file.map(File::from)))
    }

    fn receive_rest<T: DeserializeOwned>(
        &mut self,
        mut length: [u8; size_of::<usize>()],
        read: usize,
    ) -> io::Result<T> {
        self.read_exact(&mut length[read..])?;
        let length =
            Some(usize::from_ne_bytes(length)).filter(|length| *length <= MAX_MESSAGE_BYTES);
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        self.read_exact(&mut body)?;
        postcard::from_bytes(&body).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    fn set_timeouts(&self) -> io::Result<()> {
        let Some(deadline) = self.deadline else { return Ok(()) };
        let left = deadline.saturating_duration_since(Instant::now());
        if left == Duration::ZERO {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.socket.set_read_timeout(Some(left))?;
        self.socket.set_write_timeout(Some(left))
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.set_timeouts()?;
        self.socket.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.set_timeouts()?;
        self.socket.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
