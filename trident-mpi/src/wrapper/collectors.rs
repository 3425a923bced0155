//! Asks the collectors on this node: the one that launched the job, and root's.

use super::{
    elf,
    environment::{self, Socket},
    system::{self, CLOSE_ON_EXEC, Descriptor, call, make, pointer},
};
use crate::{
    STRETCH_MARK,
    talk::{NODE_SOCKETS, Request, VERSION},
};

/// The job must not wait long for a collector that has been stopped.
const PATIENCE_SECONDS: usize = 3;
const UNIX: usize = 1;
const SOCKET_LEVEL: usize = 1;

#[derive(Clone, Copy)]
pub enum Collector {
    Command,
    Node(&'static str),
}

pub struct Connection(Descriptor);

pub struct Reply {
    pub flags: u8,
    pub counter: Option<Descriptor>,
}

/// A `cmsghdr` that carries one descriptor.
#[repr(C)]
struct Carried {
    length: usize,
    level_and_kind: [u32; 2],
    descriptor: [u32; 2],
}

impl Carried {
    const LENGTH: usize = 20;
    const RIGHTS: [u32; 2] = [SOCKET_LEVEL as u32, 1];
}

impl Collector {
    pub fn all() -> [Self; 1 + NODE_SOCKETS.len()] {
        core::array::from_fn(|at| {
            at.checked_sub(1).map_or(Self::Command, |at| Self::Node(NODE_SOCKETS[at]))
        })
    }

    pub fn connect(self) -> Option<Connection> {
        const STREAM_THAT_NEVER_BLOCKS: usize = 0o4001;
        const PEER_CREDENTIALS: usize = 17;
        let path = match self {
            Self::Command => environment::socket()?,
            // A second wrapper, the site's, gets the same calls.
            Self::Node(_) if elf::definitions(STRETCH_MARK)[0].is_some() => return None,
            Self::Node(name) => Socket::join(&[b"\0", name.as_bytes()])?,
        };
        let address = system::Text::<112>::join(&[&(UNIX as u16).to_ne_bytes(), path.bytes()])?;
        let (mut peer, mut length) = ([u32::MAX; 3], 12_u32);
        // SAFETY: the buffers have the sizes given.
        unsafe {
            let kind = STREAM_THAT_NEVER_BLOCKS | CLOSE_ON_EXEC;
            let socket = Descriptor(make(call::SOCKET, [UNIX, kind]).ok()?);
            make(call::CONNECT, [socket.0, pointer(address.bytes()), address.bytes().len()])
                .ok()?;
            // Anybody can take an abstract address.
            if matches!(self, Self::Node(_)) {
                let answer = [pointer(&raw mut peer), pointer(&raw mut length)];
                let ask = [socket.0, SOCKET_LEVEL, PEER_CREDENTIALS, answer[0], answer[1]];
                make(call::GETSOCKOPT, ask).ok().filter(|_| peer[1] == 0)?;
            }
            Some(Connection(socket))
        }
    }
}

impl Connection {
    /// `None` if no reply came. The collector may still get to the request.
    pub fn ask(self, what: u32, board: Option<&Descriptor>) -> Option<Reply> {
        const NO_SIGNAL: usize = 0x4000;
        const READABLE: u32 = 1;
        const DESCRIPTORS_CLOSE_ON_EXEC: usize = 0x4000_0000;
        let request = Request { version: VERSION, what, tid: system::thread_id() };
        let descriptor = [board.map_or(0, |own| own.0 as u32), 0];
        let mut carried =
            Carried { length: Carried::LENGTH, level_and_kind: Carried::RIGHTS, descriptor };
        let (socket, mut flags) = (self.0.0, 0_u8);
        let (mut waited, mut patience) = ([socket as u32, READABLE], [PATIENCE_SECONDS, 0]);
        // SAFETY: the buffers have the sizes given.
        unsafe {
            let room = if board.is_some() { size_of::<Carried>() } else { 0 };
            let part = [pointer(&raw const request), size_of::<Request>()];
            let message = [0, 0, pointer(&raw const part), 1, pointer(&raw const carried), room, 0];
            make(call::SENDMSG, [socket, pointer(&raw const message), NO_SIGNAL]).ok()?;

            // The kernel leaves the time that remains.
            let wait = [pointer(&raw mut waited), 1, pointer(&raw mut patience)];
            while make(call::PPOLL, wait) == Err(system::INTERRUPTED) {}

            carried.length = 0;
            let (part, room) = ([pointer(&raw mut flags), 1], size_of::<Carried>());
            let mut message =
                [0, 0, pointer(&raw const part), 1, pointer(&raw mut carried), room, 0];
            let receive = [socket, pointer(&raw mut message), DESCRIPTORS_CLOSE_ON_EXEC];
            make(call::RECVMSG, receive).ok().filter(|bytes| *bytes == 1)?;
        }
        let has_counter = carried.length == Carried::LENGTH;
        Some(Reply {
            flags,
            counter: has_counter.then(|| Descriptor(carried.descriptor[0] as usize)),
        })
    }
}
