//! Sends requests to the collectors on this node: the one that launched the job, and root's.

use super::elf;
use super::environment::{self, Socket};
use super::system::{self, CLOSE_ON_EXEC, Descriptor, nr, pointer, syscall};
use crate::STRETCH_MARK;
use crate::protocol::{NODE_SOCKETS, Request, VERSION};

/// The job must not wait long for a collector that has been stopped.
const TIMEOUT_SECONDS: usize = 3;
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
struct ControlMessage {
    length: usize,
    level_and_kind: [u32; 2],
    descriptor: [u32; 2],
}

impl ControlMessage {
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
            // The site has preloaded a second wrapper, which sees the same calls and reports them.
            Self::Node(_) if elf::definitions(STRETCH_MARK)[0].is_some() => return None,
            Self::Node(name) => Socket::join(&[b"\0", name.as_bytes()])?,
        };
        let address = system::Text::<112>::join(&[&(UNIX as u16).to_ne_bytes(), path.bytes()])?;
        let (mut peer, mut length) = ([u32::MAX; 3], 12_u32);
        // SAFETY: the buffers have the sizes given.
        unsafe {
            let kind = STREAM_THAT_NEVER_BLOCKS | CLOSE_ON_EXEC;
            let socket = Descriptor(syscall(nr::SOCKET, [UNIX, kind]).ok()?);
            syscall(nr::CONNECT, [socket.0, pointer(address.bytes()), address.bytes().len()])
                .ok()?;
            // Any user can bind an abstract address, so the peer must be root.
            if matches!(self, Self::Node(_)) {
                let answer = [pointer(&raw mut peer), pointer(&raw mut length)];
                let ask = [socket.0, SOCKET_LEVEL, PEER_CREDENTIALS, answer[0], answer[1]];
                syscall(nr::GETSOCKOPT, ask).ok().filter(|_| peer[1] == 0)?;
            }
            Some(Connection(socket))
        }
    }
}

impl Connection {
    /// `None` if no reply came in time. The collector may still handle the request later.
    pub fn ask(self, what: u32, shared: Option<&Descriptor>) -> Option<Reply> {
        const NO_SIGNAL: usize = 0x4000;
        const READABLE: u32 = 1;
        const DESCRIPTORS_CLOSE_ON_EXEC: usize = 0x4000_0000;
        let request = Request { version: VERSION, what, tid: system::thread_id() };
        let descriptor = [shared.map_or(0, |file| file.0 as u32), 0];
        let mut control = ControlMessage {
            length: ControlMessage::LENGTH,
            level_and_kind: ControlMessage::RIGHTS,
            descriptor,
        };
        let (socket, mut flags) = (self.0.0, 0_u8);
        let (mut waited, mut timeout) = ([socket as u32, READABLE], [TIMEOUT_SECONDS, 0]);
        // SAFETY: the buffers have the sizes given.
        unsafe {
            let control_bytes = if shared.is_some() { size_of::<ControlMessage>() } else { 0 };
            let part = [pointer(&raw const request), size_of::<Request>()];
            let message =
                [0, 0, pointer(&raw const part), 1, pointer(&raw const control), control_bytes, 0];
            syscall(nr::SENDMSG, [socket, pointer(&raw const message), NO_SIGNAL]).ok()?;

            // The kernel updates the timeout to the time that remains.
            let wait = [pointer(&raw mut waited), 1, pointer(&raw mut timeout)];
            while syscall(nr::PPOLL, wait) == Err(system::INTERRUPTED) {}

            control.length = 0;
            let (part, control_bytes) = ([pointer(&raw mut flags), 1], size_of::<ControlMessage>());
            let mut message =
                [0, 0, pointer(&raw const part), 1, pointer(&raw mut control), control_bytes, 0];
            let receive = [socket, pointer(&raw mut message), DESCRIPTORS_CLOSE_ON_EXEC];
            syscall(nr::RECVMSG, receive).ok().filter(|bytes| *bytes == 1)?;
        }
        let has_counter = control.length == ControlMessage::LENGTH;
        Some(Reply {
            flags,
            counter: has_counter.then(|| Descriptor(control.descriptor[0] as usize)),
        })
    }
}
