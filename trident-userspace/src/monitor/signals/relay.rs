//! Makes the collector transparent to whoever signals a COMMAND or waits for it.
//!
//! The command shares our process group, so the terminal and the shell reach it as they would
//! without us. That leaves two things to do: pass on the signals that only we got, and stop
//! when it stops. Two [witnesses](super::witness) tell which signals those are. One is in our
//! group. The other has a group of its own, for a command that has left ours, as `timeout` does.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signalfd::SignalFd;
use nix::unistd::{getpgrp, getpid};
use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_collect::jobs::{Command, CommandState};

use super::queue::{self, Received};
use super::terminal::Terminal;
use super::witness::Witness;

/// A batch system signals a job's processes one by one. So before a signal is passed on, it waits
/// this long for a witness to get it too, or up to the longer time while its sender is running.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// Nothing tells us when the command makes a group of its own.
const POLL_GROUP_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// A signal that a witness got.
struct Sighting {
    signal: Received,
    time: Instant,
    /// Our own copy has been found.
    matched: bool,
    /// The sudo processes that may have got it too, and have yet to pass it to us.
    echoes: usize,
}

struct Observer {
    witness: Witness,
    sightings: Vec<Sighting>,
}

impl Observer {
    /// Whether the witness got `signal` too. Each sighting matches only one of our signals.
    fn saw(&mut self, signal: Received, is_from_sudo: bool) -> bool {
        let all = &mut self.sightings;
        if let Some(same) = all.iter_mut().find(|seen| !seen.matched && seen.signal == signal) {
            same.matched = true;
            return true;
        }
        let is_echoed = |seen: &&mut Sighting| {
            is_from_sudo && seen.echoes > 0 && seen.signal.number == signal.number
        };
        all.iter_mut().find(is_echoed).map(|seen| seen.echoes -= 1).is_some()
    }
}

/// Why [`Relay::run`] has returned.
pub enum Outcome {
    CommandEnded,
    /// The collector has reached its `RLIMIT_CPU`.
    OutOfTime,
}

pub struct Relay {
    queue: Arc<SignalFd>,
    in_group: Observer,
    apart: Observer,
    terminal: Option<Terminal>,
    /// The sudo processes directly above us, the nearest first.
    sudo: Vec<u32>,
    /// The signals that we got, until it is known whether the command got them too.
    waiting: VecDeque<(Received, Instant)>,
}

impl Relay {
    pub fn start(queue: Arc<SignalFd>, command: &[OsString]) -> Result<Self> {
        let observer = |in_our_group| {
            let witness = Witness::start(command, in_our_group);
            witness.map(|witness| Observer { witness, sightings: Vec::new() })
        };
        let (in_group, apart) = (observer(true)?, observer(false)?);
        let stat = |pid| Process::new(pid).and_then(|process| process.stat()).ok();
        let parent = stat(std::os::unix::process::parent_id().cast_signed());
        let sudo = std::iter::successors(parent, |below| stat(below.ppid))
            .take_while(|above| above.comm == "sudo")
            .map(|above| above.pid.cast_unsigned());
        let (terminal, sudo) = (Terminal::find(), sudo.collect());
        Ok(Self { queue, in_group, apart, terminal, sudo, waiting: VecDeque::new() })
    }

    /// Call just before the command starts. Returns the signals that came while we were starting,
    /// which it must get before its exec. A signal that would stop it there is passed on later.
    pub fn take_early(&mut self) -> Result<Vec<Received>> {
        self.gather()?;
        self.in_group.sightings.clear();
        self.apart.sightings.clear();
        let early = self.waiting.iter().map(|(signal, _)| *signal).filter(|signal| !signal.stops());
        let early = early.collect();
        self.waiting.retain(|(signal, _)| signal.stops());
        Ok(early)
    }

    /// It blocks, so give it a thread.
    pub fn run(&mut self, command: &Command) -> Result<Outcome> {
        loop {
            // Read the state first, so that the signal that ended the command is gathered below.
            let before = command.state()?;
            self.gather()?;
            if before == CommandState::Ended {
                self.terminal.iter_mut().for_each(Terminal::take_back);
                return Ok(Outcome::CommandEnded);
            }
            let is_own_limit = |(signal, _): &(Received, _)| {
                (signal.number, signal.code) == (libc::SIGXCPU, libc::SI_KERNEL)
            };
            if let Some(at) = self.waiting.iter().position(is_own_limit) {
                self.waiting.remove(at);
                return Ok(Outcome::OutOfTime);
            }
            self.lend_terminal(command, before);
            self.pass_on(command);
            match command.state()? {
                CommandState::Ended => {}
                CommandState::Stopped(number) if self.waiting.is_empty() => {
                    // Whoever stopped it by its own pid will not think of continuing us.
                    self.apart.witness.wake_us_with(command.pid());
                    sys::signal::take_default_action(number);
                    // If the kernel did not stop us, polling the witness would return at once and spin.
                    self.sleep(&[])?;
                }
                _ => self.sleep(&[&self.in_group.witness, &self.apart.witness])?,
            }
        }
    }

    fn lend_terminal(&mut self, command: &Command, state: CommandState) {
        let is_lent = self.terminal.as_mut().is_some_and(|terminal| terminal.lend(command));
        let is_held = matches!(state, CommandState::Stopped(libc::SIGSTOP | libc::SIGTSTP));
        let is_to_be_continued =
            self.waiting.iter().any(|(signal, _)| signal.number == libc::SIGCONT);
        if is_lent && !is_held && !is_to_be_continued {
            // A member of its group may have been stopped for reading the terminal meanwhile.
            let _ = command.send_to_its_group(libc::SIGCONT);
        }
    }

    fn sleep(&self, witnesses: &[&Witness]) -> Result<()> {
        let sockets = witnesses.iter().filter_map(|witness| witness.socket());
        let mut sources: Vec<_> = (sockets.chain([self.queue.as_fd()]))
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
            .collect();
        let timeout = (!self.waiting.is_empty()).then_some(&POLL_EVERY);
        let timeout = timeout.or(self.terminal.as_ref().map(|_| &POLL_GROUP_EVERY));
        rustix::io::retry_on_intr(|| poll(&mut sources, timeout))?;
        Ok(())
    }

    /// Reads our signals and the witnesses'.
    ///
    /// The kernel may merge two quick signals for one process and not for another. So this reads
    /// until no more come, and then merges them alike for us and both witnesses.
    fn gather(&mut self) -> Result<()> {
        let oldest = self.waiting.front().map_or_else(Instant::now, |(_, time)| *time);
        let (began, mut ours) = (Instant::now(), queue::drain(&self.queue)?);
        let mut theirs = [Vec::new(), Vec::new()];
        loop {
            theirs[0].extend(self.in_group.witness.ask());
            theirs[1].extend(self.apart.witness.ask());
            let more = queue::drain(&self.queue)?;
            ours.extend(&more);
            if more.is_empty() || began.elapsed() > LONGEST_WAIT {
                break;
            }
        }
        let (time, echoes) = (Instant::now(), self.sudo.len());
        for (observer, signals) in [&mut self.in_group, &mut self.apart].into_iter().zip(theirs) {
            let sighting = |signal| Sighting { signal, time, matched: false, echoes };
            observer.sightings.retain(|seen| seen.time + LONGEST_WAIT > oldest);
            observer.sightings.extend(merged(signals).into_iter().map(sighting));
        }
        ours.retain(|signal| {
            let is_about_a_child = signal.number == libc::SIGCHLD && signal.code > 0;
            !is_about_a_child && signal.sender != self.apart.witness.pid()
        });
        for signal in merged(ours) {
            // As `prepare_signal` does: a stop and a continuation cancel whichever is pending.
            let cancels = |a: Received, b: Received| a.stops() && b.number == libc::SIGCONT;
            self.waiting.retain(|(old, _)| !cancels(*old, signal) && !cancels(signal, *old));
            self.waiting.push_back((signal, time));
        }
        Ok(())
    }

    /// Sends the command the waiting signals that it did not get itself, in order.
    fn pass_on(&mut self, command: &Command) {
        while let Some(&(signal, time)) = self.waiting.front() {
            let shares_group = command.group() == Some(getpgrp());
            let is_from_sudo = self.sudo.contains(&signal.sender);
            let alike = if shares_group { &mut self.in_group } else { &mut self.apart };
            if !alike.saw(signal, is_from_sudo) && signal.sender != command.pid() {
                let waited = time.elapsed();
                if waited < SHORTEST_WAIT || waited < LONGEST_WAIT && is_running(signal.sender) {
                    return;
                }
                let sent = if shares_group || !self.in_group.saw(signal, is_from_sudo) {
                    command.send(signal.number, signal.value)
                } else if getpgrp() == getpid() {
                    // Without us the command would lead this group, so all its members would get it.
                    command.send_to_its_group(signal.number)
                } else {
                    Ok(())
                };
                // It may have become another user's, whom the sender could not signal either.
                sent.unwrap_or_else(|error| log::warn!("cannot pass on {signal:?}: {error}"));
            }
            self.waiting.pop_front();
        }
    }
}

/// Drops the signals that we sent ourselves, and merges those that the kernel may merge.
fn merged(signals: Vec<Received>) -> Vec<Received> {
    let mut kept: Vec<Received> = Vec::new();
    for signal in signals.into_iter().filter(|signal| !signal.is_from_ourselves()) {
        kept.retain(|earlier| !earlier.merges_with(signal) || earlier.sender != signal.sender);
        kept.push(signal);
    }
    kept
}

fn is_running(pid: u32) -> bool {
    super::thread_states(pid.cast_signed()).is_some_and(|states| states.contains(['R', 'D']))
}
