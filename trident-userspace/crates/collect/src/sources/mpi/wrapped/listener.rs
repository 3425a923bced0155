//! The thread that accepts the ranks' requests, notices their exits, and drains their traced calls.
//!
//! A rank waits for its reply. Each request is served on a thread of its own, so that one that
//! blocks delays no other.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use trident_mpi::protocol::Request;

use super::{Client, Shared};
use crate::sources::mpi::events::{EpollThread, STOP, register};

/// A ring holds as many calls as a rank can make in twice this time.
const DRAIN_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// How long a request may take to follow its connection.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for descriptors to come free after `accept` has failed.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// The most requests of one user that are served at once.
const MAX_AT_ONCE: usize = 1024;
/// The data of the socket's event. Any other but `STOP` is the number of a rank that has exited.
const CONNECTION: u64 = STOP - 1;

pub fn start(shared: &Arc<Shared>, socket: UnixListener) -> io::Result<EpollThread> {
    socket.set_nonblocking(true)?;
    register(&shared.epoll, &socket, CONNECTION)?;
    let for_thread = shared.clone();
    EpollThread::spawn("ranks", &shared.epoll, move || run(&for_thread, &socket))
}

fn run(shared: &Arc<Shared>, socket: &UnixListener) {
    sys::raise_priority();
    // Each request in progress holds a clone of its user's ticket.
    let mut tickets: HashMap<u32, Arc<()>> = HashMap::new();
    let mut events = Vec::with_capacity(64);
    loop {
        tickets.retain(|_, ticket| Arc::strong_count(ticket) > 1);
        let may_trace = !tickets.is_empty() || !shared.ranks().all.is_empty();
        let timeout = (shared.plan.request.trace && may_trace).then_some(&DRAIN_EVERY);
        events.clear();
        let _ = epoll::wait(&shared.epoll, spare_capacity(&mut events), timeout);
        for event in &events {
            match event.data.u64() {
                STOP => return,
                CONNECTION => match socket.accept() {
                    Ok((stream, _)) => drop(spawn_server(shared, stream, &mut tickets)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => thread::sleep(ACCEPT_RETRY),
                },
                number => shared.ranks().end(number),
            }
        }
        if timeout.is_some() {
            shared.ranks().drain();
        }
    }
}

fn spawn_server(
    shared: &Arc<Shared>,
    stream: UnixStream,
    tickets: &mut HashMap<u32, Arc<()>>,
) -> io::Result<()> {
    let credentials = getsockopt(&stream, PeerCredentials)?;
    let client = Client { pid: credentials.pid().cast_unsigned(), user: credentials.uid() };
    let (shared, ticket) = (shared.clone(), tickets.entry(client.user).or_default().clone());
    // A process outside the collector's pid namespace has the pid zero.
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
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    let mut bytes = [0; size_of::<Request>()];
    let (length, totals) = sys::receive_descriptor(stream.as_fd(), &mut bytes)?;
    if length == bytes.len() {
        let request = bytemuck::pod_read_unaligned(&bytes);
        let (flags, counter) = shared.answer(client, request, totals.map(File::from));
        let counter = Vec::from_iter(counter.as_ref().map(AsRawFd::as_raw_fd));
        let carried = [ControlMessage::ScmRights(&counter)];
        let (reply, carried) = ([flags], &carried[..counter.len()]);
        let parts = [IoSlice::new(&reply)];
        sendmsg::<()>(stream.as_raw_fd(), &parts, carried, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    Ok(())
}
