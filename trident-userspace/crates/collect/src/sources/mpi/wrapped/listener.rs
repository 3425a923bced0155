//! The thread that hears from the ranks, notes their ends, and empties their rings of calls.
//!
//! A rank waits for its reply. Each request is served on a thread of its own, so that one that
//! blocks holds up nobody else.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, IoSlice},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::{UnixListener, UnixStream},
    },
    sync::Arc,
    thread,
    time::Duration,
};

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt::PeerCredentials};
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
};
use trident_mpi::talk::Request;

use super::{Client, Shared};
use crate::sources::mpi::events::{EpollThread, STOP, register};

/// A ring holds what a rank can call in twice so long.
const DRAIN_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// For a request to follow its connection, and for descriptors to come free.
const PATIENCE: Duration = Duration::from_secs(5);
const RESPITE: Duration = Duration::from_millis(50);
/// The requests of one user that are served at once.
const MAX_AT_ONCE: usize = 1024;
/// As an event's data. Any other is the number of a rank that has ended.
const CALLER: u64 = STOP - 1;

pub fn start(shared: &Arc<Shared>, socket: UnixListener) -> io::Result<EpollThread> {
    socket.set_nonblocking(true)?;
    register(&shared.epoll, &socket, CALLER)?;
    let for_thread = shared.clone();
    EpollThread::spawn("ranks", &shared.epoll, move || run(&for_thread, &socket))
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
    let client = Client { pid: credentials.pid().cast_unsigned(), user: credentials.uid() };
    let (shared, ticket) = (shared.clone(), tickets.entry(client.user).or_default().clone());
    // Zero is a process that our namespace does not show.
    if client.pid != 0 && Arc::strong_count(&ticket) <= MAX_AT_ONCE {
        thread::Builder::new().name("rank".to_owned()).spawn(move || {
            sys::raise_priority();
            let _ = serve(&shared, client, &stream);
            drop((stream, ticket));
        })?;
    }
    Ok(())
}

fn serve(shared: &Shared, client: Client, stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut bytes = [0; size_of::<Request>()];
    let (length, board) = sys::receive_descriptor(stream.as_fd(), &mut bytes)?;
    if length == bytes.len() {
        let request = bytemuck::pod_read_unaligned(&bytes);
        let (flags, counter) = shared.answer(client, request, board.map(File::from));
        let counter = Vec::from_iter(counter.as_ref().map(AsRawFd::as_raw_fd));
        let carried = [ControlMessage::ScmRights(&counter)];
        let (reply, carried) = ([flags], &carried[..counter.len()]);
        let parts = [IoSlice::new(&reply)];
        sendmsg::<()>(stream.as_raw_fd(), &parts, carried, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    Ok(())
}
