//! What the collector and its child say to each other. The collector believes none of it.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IoSlice, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexSet;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use trident_core::model::profile::{Frame, FrameKind};

pub use crate::source::{Detail, Place};

const MESSAGE_BYTES: usize = 16 << 20;
/// Longer names are cut, and deeper inlining loses its middle.
const TEXT_BYTES: usize = 1024;
const FRAMES: usize = 128;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the binary.
    Name {
        id: u64,
        path: OsString,
        detail: Detail,
        offsets: Vec<u64>,
    },
    /// Answers [`Reply::Open`], with the file if there is one.
    Opened,
    Forget(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The child is confined, or cannot be.
    Started(Result<(), String>),
    Open(Place, OsString),
    Named(Result<Named, String>),
}

/// Frames, with each text once.
#[derive(Default, Serialize, Deserialize)]
pub struct Named {
    texts: Vec<Arc<str>>,
    /// The kind, name, file and line of each.
    frames: Vec<Vec<(u8, u32, u32, u32)>>,
}

impl Named {
    pub fn pack(named: impl Iterator<Item = Vec<Frame>>) -> Self {
        let mut texts = IndexSet::<Arc<str>, foldhash::fast::RandomState>::default();
        let mut index = |text| u32::try_from(texts.insert_full(text).0).unwrap_or(u32::MAX);
        let mut pack = |frame: Frame| {
            let kind = (0..).zip(FrameKind::ALL).find(|(_, kind)| *kind == frame.kind);
            (kind.map_or(0, |kind| kind.0), index(frame.name), index(frame.file), frame.line)
        };
        let frames = named.map(|mut frames| {
            if frames.len() > FRAMES {
                frames.drain(FRAMES / 2..frames.len() - FRAMES / 2);
            }
            frames.into_iter().map(&mut pack).collect()
        });
        let frames = frames.collect();
        Self { texts: texts.iter().map(|text| shorten(text).into()).collect(), frames }
    }

    /// `None` unless it is what [`Self::pack`] makes of `count` instructions.
    pub fn unpack(&self, count: usize, module: &Arc<str>) -> Option<Vec<Vec<Frame>>> {
        let text = |index: u32| {
            self.texts.get(index as usize).filter(|text| text.len() <= TEXT_BYTES).cloned()
        };
        let frame = |&(kind, name, file, line): &(u8, u32, u32, u32)| {
            let kind = *FrameKind::ALL.get(usize::from(kind))?;
            let frame =
                Frame { kind, name: text(name)?, file: text(file)?, line, module: module.clone() };
            (!matches!(kind, FrameKind::Kernel | FrameKind::Mark)).then_some(frame)
        };
        let is_sound = self.frames.len() == count
            && self.frames.iter().all(|frames| (1..=FRAMES).contains(&frames.len()));
        is_sound.then(|| self.frames.iter().map(|all| all.iter().map(frame).collect()).collect())?
    }
}

pub fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}

/// Carries messages, each after its length and with at most one file.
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
        self.limit_wait()?;
        let (socket, start) = (self.socket.as_raw_fd(), [IoSlice::new(&length)]);
        let sent = sendmsg::<()>(socket, &start, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
        self.write_all(&length[sent..])?;
        self.write_all(&body)
    }

    /// The kernel closes any file that came with it.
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
        let length = Some(usize::from_ne_bytes(length)).filter(|length| *length <= MESSAGE_BYTES);
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        self.read_exact(&mut body)?;
        postcard::from_bytes(&body).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    fn limit_wait(&self) -> io::Result<()> {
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
        self.limit_wait()?;
        self.socket.read(buffer)
    }
}

impl Write for Channel {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.limit_wait()?;
        self.socket.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
