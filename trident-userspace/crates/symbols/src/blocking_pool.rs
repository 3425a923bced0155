//! Runs calls that can block on a job's file system or memory, without stalling the caller.
//!
//! A call runs on a worker thread. If it is late, the caller goes on without the result, and the
//! next call gets a new worker. Each user is limited in late calls and in the caller's time.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

/// How long `run` and `start` wait before they leave a call to finish in the background.
const RUN_TIMEOUT: Duration = Duration::from_secs(1);
const START_TIMEOUT: Duration = Duration::from_millis(10);
/// The limits on late calls. Those of `run` and those of `start` are counted separately.
const MAX_LATE_PER_USER: usize = 4;
const MAX_LATE: usize = 64;
/// A user may take a quarter of the caller's time, in bursts of at most `BURST`.
const TIME_DIVISOR: u32 = 4;
const BURST: Duration = Duration::from_secs(3);

pub trait Call<T>: FnOnce() -> T + Send + 'static {}
impl<T, F: FnOnce() -> T + Send + 'static> Call<T> for F {}

type Work = Box<dyn FnOnce() + Send>;

pub enum Outcome<T> {
    Done(T),
    Late(Pending<T>),
    Refused,
}

pub struct Pending<T>(Receiver<(T, Option<Duration>)>);

impl<T> Pending<T> {
    pub fn try_take(&self) -> Result<T, TryRecvError> {
        self.0.try_recv().map(|(result, _)| result)
    }
}

impl<T> Outcome<T> {
    pub fn done(self) -> Option<T> {
        if let Self::Done(result) = self { Some(result) } else { None }
    }
}

/// The thread returns the CPU time of its last call.
type Worker = JoinHandle<Duration>;

struct LateCall {
    user: u32,
    timeout: Duration,
    thread: Worker,
}

#[derive(Default)]
pub struct BlockingPool {
    worker: Option<(Sender<Work>, Worker)>,
    late: Vec<LateCall>,
    /// For each user, when the time that they have used will have been earned back.
    repaid_at: HashMap<u32, Instant>,
}

impl BlockingPool {
    pub fn run<T: Send + 'static>(&mut self, user: u32, work: impl Call<T>) -> Outcome<T> {
        self.run_within(RUN_TIMEOUT, user, work)
    }

    /// Like [`Self::run`], but waits only briefly. The caller can collect a late result afterwards.
    pub fn start<T: Send + 'static>(&mut self, user: u32, work: impl Call<T>) -> Outcome<T> {
        self.run_within(START_TIMEOUT, user, work)
    }

    fn run_within<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        user: u32,
        work: impl Call<T>,
    ) -> Outcome<T> {
        let finished: Vec<_> = self.late.extract_if(.., |late| late.thread.is_finished()).collect();
        for late in finished {
            let cpu = late.thread.join().unwrap_or_default();
            self.charge(late.user, cpu.saturating_sub(late.timeout));
        }
        let same_kind = || self.late.iter().filter(|late| late.timeout == timeout);
        let of_user = same_kind().filter(|late| late.user == user).count();
        let is_full = of_user >= MAX_LATE_PER_USER || same_kind().count() >= MAX_LATE;
        if is_full || self.is_over_budget(user) {
            return Outcome::Refused;
        }
        let Some((worker, thread)) = self.worker.take().or_else(start_worker) else {
            return Outcome::Refused;
        };
        let ((result, results), start) = (mpsc::sync_channel(1), Instant::now());
        let _ = worker.send(Box::new(move || _ = result.send(timed(work))));
        let (outcome, cost) = match results.recv_timeout(timeout) {
            Ok((result, cpu)) => {
                self.worker = Some((worker, thread));
                (Outcome::Done(result), cpu)
            }
            Err(RecvTimeoutError::Timeout) => {
                self.late.push(LateCall { user, timeout, thread });
                (Outcome::Late(Pending(results)), Some(timeout))
            }
            Err(RecvTimeoutError::Disconnected) => (Outcome::Refused, None),
        };
        self.charge(user, cost.unwrap_or_else(|| start.elapsed()));
        outcome
    }

    pub fn charge(&mut self, user: u32, time: Duration) {
        let now = Instant::now();
        self.repaid_at.retain(|_, until| *until > now);
        *self.repaid_at.entry(user).or_insert(now) += time * TIME_DIVISOR;
    }

    pub fn is_over_budget(&self, user: u32) -> bool {
        let is_far_off = |until: &Instant| *until > Instant::now() + BURST * TIME_DIVISOR;
        self.repaid_at.get(&user).is_some_and(is_far_off)
    }
}

/// Also returns the CPU time of `work`, unless it blocked. The user is charged that rather than the
/// elapsed time, because waiting for a CPU is not the user's fault.
fn timed<T>(work: impl FnOnce() -> T) -> (T, Option<Duration>) {
    let blocks =
        || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.voluntary_context_switches());
    let (before, start) = (blocks(), sys::thread_time());
    let result = work();
    (result, (blocks() == before).then(|| sys::thread_time().saturating_sub(start)))
}

fn start_worker() -> Option<(Sender<Work>, Worker)> {
    let (worker, queue) = mpsc::channel::<Work>();
    let run = move || {
        // The waiting thread has a high priority, and must not be held up by this one.
        sys::raise_priority();
        let mut last = Duration::ZERO;
        for work in queue {
            let start = sys::thread_time();
            work();
            last = sys::thread_time().saturating_sub(start);
        }
        last
    };
    Some((worker, thread::Builder::new().name("blocking-pool".to_owned()).spawn(run).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_delays_no_other_and_still_returns_its_result() {
        let (mut pool, (release, released)) = (BlockingPool::default(), mpsc::channel());
        let Outcome::Late(answer) = pool.run(1, move || released.recv().unwrap()) else {
            panic!("it did not wait");
        };
        assert_eq!(pool.run(2, || 7).done(), Some(7));
        release.send(5).unwrap();
        assert_eq!(answer.0.recv().unwrap().0, 5);
    }

    #[test]
    fn late_calls_from_start_do_not_count_against_the_limit_of_run() {
        let (mut pool, mut gates) = (BlockingPool::default(), Vec::new());
        for _ in 0..4 {
            let (release, released) = mpsc::channel::<()>();
            gates.push(release);
            assert!(matches!(pool.start(1, move || released.recv()), Outcome::Late(_)));
        }
        assert!(matches!(pool.start(1, || ()), Outcome::Refused));
        assert!(!matches!(pool.run(1, || ()), Outcome::Refused));
    }

    #[test]
    fn only_the_user_who_is_over_budget_is_refused() {
        let mut pool = BlockingPool::default();
        pool.charge(1, BURST * 100);
        assert!(matches!(pool.run(1, || ()), Outcome::Refused));
        assert!(matches!(pool.run(2, || ()), Outcome::Done(())));
    }
}
