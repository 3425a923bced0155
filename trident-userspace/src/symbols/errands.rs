//! Runs what can block on a job's file system or memory, and limits what one user can cost the rest.

use std::{
    collections::HashMap,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::sys::resource::{UsageWho, getrusage};

use crate::sys;

/// After this long an errand is left to finish alone.
const PATIENCE: Duration = Duration::from_secs(1);
/// So many of those for a user, and for all.
const MOST_LATE: [usize; 2] = [4, 64];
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

#[derive(Default)]
pub struct Errands {
    runner: Option<(Sender<Work>, JoinHandle<()>)>,
    late: Vec<(u32, JoinHandle<()>)>,
    /// By user: when the time that they have taken is made up for.
    debts: HashMap<u32, Instant>,
}

impl Errands {
    pub fn run<T: Send + 'static>(
        &mut self,
        user: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Outcome<T> {
        self.late.retain(|(_, thread)| !thread.is_finished());
        let own = self.late.iter().filter(|(own, _)| *own == user).count();
        if own >= MOST_LATE[0] || self.late.len() >= MOST_LATE[1] || self.is_over_budget(user) {
            return Outcome::Refused;
        }
        let Some((runner, thread)) = self.runner.take().or_else(start_runner) else {
            return Outcome::Refused;
        };
        let ((result, results), start) = (mpsc::sync_channel(1), Instant::now());
        let _ = runner.send(Box::new(move || _ = result.send(timed(work))));
        let mut taken = None;
        let outcome = match results.recv_timeout(PATIENCE) {
            Ok((result, cpu)) => {
                taken = cpu;
                self.runner = Some((runner, thread));
                Outcome::Done(result)
            }
            Err(RecvTimeoutError::Timeout) => {
                self.late.push((user, thread));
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

fn start_runner() -> Option<(Sender<Work>, JoinHandle<()>)> {
    let (runner, errands) = mpsc::channel::<Work>();
    let run = move || {
        // Whoever waits for it must not fall behind.
        sys::hurry();
        for work in errands {
            work();
        }
    };
    Some((runner, thread::Builder::new().name("errands".to_owned()).spawn(run).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errand_that_hangs_holds_up_no_other_and_still_answers() {
        let (mut errands, (release, released)) = (Errands::default(), mpsc::channel());
        let Outcome::Late(answer) = errands.run(1, move || released.recv().unwrap()) else {
            panic!("it did not wait");
        };
        assert_eq!(errands.run(2, || 7).done(), Some(7));
        release.send(5).unwrap();
        assert_eq!(answer.0.recv().unwrap().0, 5);
    }

    #[test]
    fn a_user_who_has_taken_too_long_is_refused_alone() {
        let mut errands = Errands::default();
        errands.charge(1, BURST * 100);
        assert!(matches!(errands.run(1, || ()), Outcome::Refused));
        assert!(matches!(errands.run(2, || ()), Outcome::Done(())));
    }
}
