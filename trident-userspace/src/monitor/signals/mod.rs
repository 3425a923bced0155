//! Signals: they stop a run, or belong to its COMMAND. None ends us before the summary is written.

mod queue;
mod relay;
mod terminal;
mod witness;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::SignalFd;
use procfs::process::Process;
use sys::signal::was_ignored;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;
use trident_collect::jobs::{Command, LaunchError};

use self::queue::Received;
use self::relay::{Outcome, Relay};
pub use self::witness::{is_witness, run_witness};

pub enum Event {
    Stop,
    Reload,
    CommandEnded,
    /// The collector has reached its `RLIMIT_CPU`. The command goes on.
    OutOfTime,
}

/// Restores the signal state that we inherited. A child calls it just before its exec.
pub type Restore = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

pub struct Signals {
    queue: Arc<SignalFd>,
    waiting: AsyncFd<OwnedFd>,
    inherited_mask: SigSet,
    reloads: bool,
    /// Set before and after the command runs. The witnesses must end after the last interval, or
    /// their CPU time would be counted as the job's.
    relay: Option<Relay>,
    relaying: Option<JoinHandle<(Relay, Command, Result<Outcome>)>>,
    /// How we are to end, once that is known.
    ending: Option<ExitStatus>,
}

impl Signals {
    /// Call before any thread is started.
    pub fn catch(
        command: Option<&[OsString]>,
        has_configuration: bool,
        has_watchdog: bool,
    ) -> Result<Self> {
        // Blocking SIGSEGV and the like is safe: a real fault still kills us (`force_sig_info_to_task`).
        let mut caught = SigSet::all();
        if command.is_some() {
            // Otherwise the kernel would reap the command without telling us.
            sys::signal::set_ignored(libc::SIGCHLD, false);
        } else {
            for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
                caught.remove(stop);
            }
            if has_watchdog {
                // systemd sends it to a service that hangs, and such a service reads no signals.
                caught.remove(Signal::SIGABRT);
            }
        }
        let inherited_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = Arc::new(queue::open(&caught)?);
        Ok(Self {
            waiting: sys::awaitable(queue.as_fd()).context("cannot wait for signals")?,
            relay: command.map(|words| Relay::start(queue.clone(), words)).transpose()?,
            queue,
            inherited_mask,
            reloads: has_configuration && command.is_none(),
            relaying: None,
            ending: None,
        })
    }

    /// Has `launch` start the command, and relays signals to it from then on. Returns its pid.
    pub fn launch(
        &mut self,
        launch: impl FnOnce(Restore) -> Result<Command, LaunchError>,
    ) -> Result<u32> {
        let mut relay = self.relay.take().context("no command was expected")?;
        let (early, mask) = (relay.take_early()?, self.inherited_mask);
        let command = launch(Box::new(move || {
            sys::signal::restore_ignored();
            for signal in &early {
                sys::signal::send(std::process::id().cast_signed(), signal.number, signal.value)?;
            }
            Ok(mask.thread_set_mask()?)
        }))?;
        let pid = command.pid();
        self.follow(relay, command);
        Ok(pid)
    }

    /// On a thread of its own, so that a signal never waits for an interval or a summary.
    fn follow(&mut self, mut relay: Relay, command: Command) {
        self.relaying = Some(tokio::task::spawn_blocking(move || {
            let outcome = relay.run(&command);
            (relay, command, outcome)
        }));
    }

    /// Waits for a reason to reload, or to end the run. While a command runs, signals are its own.
    pub async fn next(&mut self) -> Result<Event> {
        if let Some(relaying) = &mut self.relaying {
            let returned = relaying.await;
            self.relaying = None;
            let (relay, command, outcome) = returned?;
            if let Ok(Outcome::OutOfTime) = outcome {
                self.follow(relay, command);
                return Ok(Event::OutOfTime);
            }
            self.relay = Some(relay);
            self.ending = Some(command.wait()?);
            return outcome.map(|_| Event::CommandEnded);
        }
        loop {
            while let Some(signal) = queue::read(&self.queue)? {
                if let Some(event) = self.take(signal) {
                    return Ok(event);
                }
            }
            self.waiting.readable().await?.clear_ready();
        }
    }

    /// Handles a signal when no command is running.
    fn take(&mut self, signal: Received) -> Option<Event> {
        let number = signal.number;
        if self.reloads && number == libc::SIGHUP {
            return Some(Event::Reload);
        }
        // A blocked signal is queued even if `nohup` had it ignored, so we ignore it ourselves. SIGINT
        // and SIGTERM always stop us, since a script starts its background jobs with SIGINT ignored.
        let is_unwanted = number == libc::SIGPIPE
            || was_ignored(number) && !matches!(number, libc::SIGINT | libc::SIGTERM);
        if !signal.ends() || is_unwanted || signal.is_from_ourselves() {
            return None;
        }
        let ends_by_it = if self.relay.is_some() {
            // The command is over, so without us this Ctrl-C would have stopped the shell's loop.
            (number, signal.code) == (libc::SIGINT, libc::SI_KERNEL) && !was_ignored(number)
        } else {
            !matches!(number, libc::SIGINT | libc::SIGTERM | libc::SIGHUP)
        };
        if ends_by_it {
            self.ending = Some(ExitStatus::from_raw(number));
        }
        Some(Event::Stop)
    }

    /// Waits for the command, if there is one, and says how we are to end.
    pub async fn finish(mut self) -> Result<ExitStatus> {
        while self.relaying.is_some() {
            self.next().await?;
        }
        for signal in queue::drain(&self.queue)? {
            self.take(signal);
        }
        Ok(self.ending.unwrap_or_default())
    }
}

/// The letter that `ps` shows for each thread of a process.
fn thread_states(pid: i32) -> Option<String> {
    let threads = Process::new(pid).and_then(|process| process.tasks()).ok()?;
    Some(threads.filter_map(|thread| Some(thread.ok()?.stat().ok()?.state)).collect())
}
