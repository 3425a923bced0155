//! Runs what can block on a job's file system or memory, and limits what one user can cost the rest.

use std::{
    collections::HashMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::sys::resource::{UsageWho, getrusage};

/// After this long an errand is left to finish alone.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for one whose answer is still of use later.
const BRIEF_PATIENCE: Duration = Duration::from_millis(10);
/// So many of either kind for a user, and for all.
const MAX_LATE: [usize; 2] = [4, 64];
/// A user may take up one part in so many of the caller's time…
const SHARE: u32 = 4;
/// …and so much at once.
const BURST: Duration = Duration::from_secs(3);

type Work = Box<dyn FnOnce() + Send>;

pub enum Outcome<T> {
    Done(T),
    Late(Late<T>),
    Refused,
}

pub struct Late<T>(Receiver<(T, Option<Duration>)>);

impl<T> Late<T> {
    pub fn try_take(&self) -> Result<T, TryRecvError> {
        self.0.try_recv().map(|(result, _)| result)
    }
}

impl<T> Outcome<T> {
    pub fn done(self) -> Option<T> {
        if let Self::Done(result) = self { Some(result) } else { None }
    }
}

/// A thread that runs errands. It returns the CPU time of its last.
type Runner = JoinHandle<Duration>;

/// An errand that was left to finish alone.
struct Straggler {
    user: u32,
    patience: Duration,
    thread: Runner,
}

#[derive(Default)]
pub struct BlockingPool {
    runner: Option<(Sender<Work>, Runner)>,
    late: Vec<Straggler>,
    /// By user: when the time that they have taken is made up for.
    debts: HashMap<u32, Instant>,
}

impl BlockingPool {
    pub fn run<T: Send + 'static>(
        &mut self,
        user: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Outcome<T> {
        self.run_within(PATIENCE, user, work)
    }

    /// Like [`Self::run`], for a caller who can come back for a late answer.
    pub fn start<T: Send + 'static>(
        &mut self,
        user: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Outcome<T> {
        self.run_within(BRIEF_PATIENCE, user, work)
    }

    fn run_within<T: Send + 'static>(
        &mut self,
        patience: Duration,
        user: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Outcome<T> {
        let finished: Vec<_> = self.late.extract_if(.., |late| late.thread.is_finished()).collect();
        for late in finished {
            let cpu = late.thread.join().unwrap_or_default();
            self.charge(late.user, cpu.saturating_sub(late.patience));
        }
        let alike = || self.late.iter().filter(|late| late.patience == patience);
        let own = alike().filter(|late| late.user == user).count();
        if own >= MAX_LATE[0] || alike().count() >= MAX_LATE[1] || self.is_over_budget(user) {
            return Outcome::Refused;
        }
        let Some((runner, thread)) = self.runner.take().or_else(start_runner) else {
            return Outcome::Refused;
        };
        let ((result, results), start) = (mpsc::sync_channel(1), Instant::now());
        let _ = runner.send(Box::new(move || _ = result.send(timed(work))));
        let mut taken = None;
        let outcome = match results.recv_timeout(patience) {
            Ok((result, cpu)) => {
                taken = cpu;
                self.runner = Some((runner, thread));
                Outcome::Done(result)
            }
            Err(RecvTimeoutError::Timeout) => {
                self.late.push(Straggler { user, patience, thread });
                taken = Some(patience);
                Outcome::Late(Late(results))
            }
            Err(RecvTimeoutError::Disconnected) => Outcome::Refused,
        };
        self.charge(user, taken.unwrap_or_else(|| start.elapsed()));
        outcome
    }

    pub fn charge(&mut self, user: u32, time: Duration) {
        let now = Instant::now();
        self.debts.retain(|_, until| *until > now);
        *self.debts.entry(user).or_insert(now) += time * SHARE;
    }

    pub fn is_over_budget(&self, user: u32) -> bool {
        self.debts.get(&user).is_some_and(|until| *until > Instant::now() + BURST * SHARE)
    }
}

/// With its CPU time, unless it blocked. A wait for a CPU is not the user's doing.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Option<Duration>) {
    let blocks =
        || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.voluntary_context_switches());
    let (before, start) = (blocks(), sys::thread_time());
    let result = work();
    (result, (blocks() == before).then(|| sys::thread_time().saturating_sub(start)))
}

fn start_runner() -> Option<(Sender<Work>, Runner)> {
    let (runner, errands) = mpsc::channel::<Work>();
    let run = move || {
        // Whoever waits for it must not fall behind.
        sys::raise_priority();
        let mut last = Duration::ZERO;
        for work in errands {
            let start = sys::thread_time();
            work();
            last = sys::thread_time().saturating_sub(start);
        }
        last
    };
    Some((runner, thread::Builder::new().name("errands".to_owned()).spawn(run).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errand_that_hangs_holds_up_no_other_and_still_answers() {
        let (mut errands, (release, released)) = (BlockingPool::default(), mpsc::channel());
        let Outcome::Late(answer) = errands.run(1, move || released.recv().unwrap()) else {
            panic!("it did not wait");
        };
        assert_eq!(errands.run(2, || 7).done(), Some(7));
        release.send(5).unwrap();
        assert_eq!(answer.0.recv().unwrap().0, 5);
    }

    #[test]
    fn errands_that_were_only_started_leave_room_for_those_that_are_waited_for() {
        let (mut errands, mut gates) = (BlockingPool::default(), Vec::new());
        for _ in 0..MAX_LATE[0] {
            let (release, released) = mpsc::channel::<()>();
            gates.push(release);
            assert!(matches!(errands.start(1, move || released.recv()), Outcome::Late(_)));
        }
        assert!(matches!(errands.start(1, || ()), Outcome::Refused));
        assert!(!matches!(errands.run(1, || ()), Outcome::Refused));
    }

    #[test]
    fn a_user_who_has_taken_too_long_is_refused_alone() {
        let mut errands = BlockingPool::default();
        errands.charge(1, BURST * 100);
        assert!(matches!(errands.run(1, || ()), Outcome::Refused));
        assert!(matches!(errands.run(2, || ()), Outcome::Done(())));
    }
}
