//! A child that does nothing but tell us which signals it gets.
//!
//! A signal does not say whether it was sent to us alone, to our process group or to every process
//! of the job. Nobody signals a witness on purpose, so what a witness gets was sent to many.
//!
//! Its name is not ours, or `pkill trident-bpf` would look like a signal to the whole job. Its
//! arguments are the command's, so that `pkill -f` finds it whenever it finds the command.

use std::ffi::{CStr, OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getppid, kill_process, waitid};

use super::queue::{self, Received};

const NAME: &CStr = c"signal-witness";
/// How often it looks at a stopped command.
const POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// A witness that takes longer to answer is frozen or traced, and we do without it meanwhile.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// A request is a pid to watch, or zero. Its answer is any number of signals, and then this.
const END_OF_ANSWER: Message = [0; 5];
type Message = [i64; 5];

fn encode(Received { number, sender, code, value }: Received) -> Message {
    let bits = (value.unwrap_or(0) as u64).cast_signed();
    [number.into(), sender.into(), code.into(), value.is_some().into(), bits]
}

fn decode([number, sender, code, has_value, bits]: Message) -> Option<Received> {
    Some(Received {
        number: number.try_into().ok()?,
        sender: sender.try_into().ok()?,
        code: code.try_into().ok()?,
        value: bits.cast_unsigned().try_into().ok().filter(|_| has_value != 0),
    })
}

pub struct Witness {
    process: Child,
    /// `None` once somebody has killed it.
    socket: Option<UnixStream>,
    unanswered: usize,
}

impl Witness {
    /// Call with all signals blocked, which it inherits.
    pub fn start(command: &[OsString], in_our_group: bool) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut child = Command::new("/proc/self/exe");
        child.arg0(OsStr::from_bytes(NAME.to_bytes())).args(command);
        child.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        if !in_our_group {
            child.process_group(0);
        }
        let process = child.spawn().context("cannot start a process to tell signals apart")?;
        Ok(Self { process, socket: Some(socket), unanswered: 0 })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Readable when it has had a signal.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// All the signals that it has had since the last call.
    pub fn ask(&mut self) -> Vec<Received> {
        let mut signals = Vec::new();
        self.request(0);
        while let Some(socket) = self.socket.as_mut().filter(|_| self.unanswered > 0) {
            let mut message = END_OF_ANSWER;
            match socket.read_exact(bytemuck::bytes_of_mut(&mut message)) {
                Ok(()) if message == END_OF_ANSWER => self.unanswered -= 1,
                Ok(()) => signals.extend(decode(message)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.socket = None,
            }
        }
        signals
    }

    /// Until the next [`Self::ask`], it continues us whenever `command` is not stopped.
    pub fn wake_us_with(&mut self, command: u32) {
        self.request(command);
    }

    fn request(&mut self, pid: u32) {
        let Some(socket) = &mut self.socket else { return };
        // It may have been stopped along with us, and not continued.
        let (child, peek) = (Pid::from_child(&self.process), WaitIdOptions::NOWAIT);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | peek;
        if waitid(WaitId::Pid(child), options).is_ok_and(|stop| stop.is_some()) {
            let _ = kill_process(child, Signal::CONT);
        }
        // A failure shows when its answer is read.
        let _ = socket.write_all(&pid.to_ne_bytes());
        self.unanswered += 1;
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If we cannot wait for it, it has been reaped, and its pid may be another's.
        if self.process.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}

/// Whether this process was started as a witness.
pub fn is_witness() -> bool {
    std::env::args_os().next().is_some_and(|name| name.as_bytes() == NAME.to_bytes())
}

/// The witness's main function. It returns when the collector closes the socket.
pub fn run_witness() -> Result<u8> {
    // The inherited descriptors belong to the command.
    sys::close_inherited();
    rustix::thread::set_name(NAME)?;
    let collector = getppid().context("it has no parent")?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (signals, mut watched) = (queue::open(&SigSet::all())?, 0);
    loop {
        let mut sources = [socket.as_fd(), signals.as_fd()]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut sources, (watched != 0).then_some(&POLL_EVERY)))?;
        let is_asked = !sources[0].revents().is_empty();
        if is_asked && socket.read_exact(bytemuck::bytes_of_mut(&mut watched)).is_err() {
            return Ok(0);
        }
        let mut messages: Vec<_> = queue::drain(&signals)?.into_iter().map(encode).collect();
        messages.extend(is_asked.then_some(END_OF_ANSWER));
        socket.write_all(bytemuck::cast_slice(&messages))?;
        // Repeat this at each poll, since the collector may not have stopped yet.
        if watched != 0 && has_continued(watched) && getppid() == Some(collector) {
            kill_process(collector, Signal::CONT)?;
        }
    }
}

/// Whether a process that had stopped is running again, or has ended.
fn has_continued(pid: i32) -> bool {
    super::thread_states(pid).is_some_and(|states| !states.contains(['T', 't']))
}
