//! The thread that hears from the ranks, notes their ends, and empties their rings of calls.
//!
//! A rank waits for its reply. Each request is served on a thread of its own, so that one that
//! blocks holds up nobody else.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, IoSlice},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use rustix::{
    buffer::spare_capacity,
    event::{EventfdFlags, Timespec, epoll, eventfd},
};
use trident_mpi::talk::Request;

use super::{Shared, requests::Peer};

/// A ring holds what a rank can call in twice so long.
const DRAIN_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// For a request to follow its connection, and for descriptors to come free.
const PATIENCE: Duration = Duration::from_secs(5);
const RESPITE: Duration = Duration::from_millis(50);
/// The requests of one user that are served at once.
const MAX_AT_ONCE: usize = 1024;
/// As an event's data. Any other is the number of a rank that has ended.
const STOP: u64 = u64::MAX;
const CALLER: u64 = u64::MAX - 1;

pub struct Listener {
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub fn start(shared: Arc<Shared>, socket: UnixListener) -> io::Result<Self> {
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        socket.set_nonblocking(true)?;
        for (source, name) in [(stop.as_fd(), STOP), (socket.as_fd(), CALLER)] {
            epoll::add(
                &shared.epoll,
                source,
                epoll::EventData::new_u64(name),
                epoll::EventFlags::IN,
            )?;
        }
        let thread = thread::Builder::new().name("ranks".to_owned());
        Ok(Self { stop, thread: Some(thread.spawn(move || run(&shared, &socket))?) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(shared: &Arc<Shared>, socket: &UnixListener) {
    sys::raise_priority();
    // Each request under way holds its user's.
    let mut tickets: HashMap<u32, Arc<()>> = HashMap::new();
    let mut events = Vec::with_capacity(64);
    loop {
        tickets.retain(|_, own| Arc::strong_count(own) > 1);
        let may_trace = !tickets.is_empty() || !shared.ranks().all.is_empty();
        let timeout = (shared.plan.request.trace && may_trace).then_some(&DRAIN_EVERY);
        events.clear();
        let _ = epoll::wait(&shared.epoll, spare_capacity(&mut events), timeout);
        for event in &events {
            match event.data.u64() {
                STOP => return,
                CALLER => match socket.accept() {
                    Ok((stream, _)) => drop(hand_on(shared, stream, &mut tickets)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => thread::sleep(RESPITE),
                },
                number => shared.ranks().end(number),
            }
        }
        if timeout.is_some() {
            shared.ranks().drain();
        }
    }
}

fn hand_on(
    shared: &Arc<Shared>,
    stream: UnixStream,
    tickets: &mut HashMap<u32, Arc<()>>,
) -> io::Result<()> {
    let credentials = getsockopt(&stream, PeerCredentials)?;
    let peer = Peer { pid: credentials.pid().cast_unsigned(), user: credentials.uid() };
    let (shared, ticket) = (shared.clone(), tickets.entry(peer.user).or_default().clone());
    // Zero is a process that our namespace does not show.
    if peer.pid != 0 && Arc::strong_count(&ticket) <= MAX_AT_ONCE {
        thread::Builder::new().name("rank".to_owned()).spawn(move || {
            sys::raise_priority();
            let _ = serve(&shared, peer, &stream);
            drop((stream, ticket));
        })?;
    }
    Ok(())
}

fn serve(shared: &Shared, peer: Peer, stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut bytes = [0; size_of::<Request>()];
    let (length, board) = sys::receive_descriptor(stream.as_fd(), &mut bytes)?;
    if length == bytes.len() {
        let request = bytemuck::pod_read_unaligned(&bytes);
        let (flags, counter) = shared.answer(peer, request, board.map(File::from));
        let counter = Vec::from_iter(counter.as_ref().map(AsRawFd::as_raw_fd));
        let carried = [ControlMessage::ScmRights(&counter)];
        let (reply, carried) = ([flags], &carried[..counter.len()]);
        let parts = [IoSlice::new(&reply)];
        sendmsg::<()>(stream.as_raw_fd(), &parts, carried, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    Ok(())
}
