//! A thread that writes, so that no disk, lock or slow reader stalls the thread that counts.
//!
//! The two threads share a queue, which must be bounded. What is left out when it is full differs
//! from one output to the next, so each brings its own type of queue, often around a [`Backlog`].

use std::collections::VecDeque;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

/// Items that wait to be written, and the memory that they take.
pub struct Backlog<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    /// The item that was last taken still counts, since it is being written.
    taken_bytes: usize,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), bytes: 0, taken_bytes: 0 }
    }
}

impl<T> Backlog<T> {
    pub fn push(&mut self, item: T, bytes: usize) {
        self.bytes += bytes;
        self.items.push_back((item, bytes));
    }

    /// Takes the oldest item, and frees the room of the one before.
    pub fn take_next(&mut self) -> Option<T> {
        self.free_taken();
        let (item, bytes) = self.items.pop_front()?;
        self.taken_bytes = bytes;
        Some(item)
    }

    pub fn free_taken(&mut self) {
        self.bytes -= std::mem::take(&mut self.taken_bytes);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }
}

/// When the writing thread takes its next step.
pub enum Next {
    Now,
    /// When it is woken, or after this long.
    Idle(Duration),
    /// After this long, even if it is woken before.
    Retry(Duration),
    Stop,
}

pub struct State<Q> {
    pub queue: Q,
    is_woken: bool,
    is_ending: bool,
    /// The steps that have ended, which shows that the thread is not stuck.
    steps: u64,
    outcome: Option<Result<()>>,
}

/// What the writing thread shares with the others.
pub struct Shared<Q> {
    state: Mutex<State<Q>>,
    changed: Condvar,
}

impl<Q> Shared<Q> {
    pub fn lock(&self) -> MutexGuard<'_, State<Q>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the writing thread take a step, unless it is waiting to retry.
    pub fn wake(&self) {
        self.update(|state| state.is_woken = true);
    }

    /// Waits for `condition`, which is tested after each step. Returns false if the time ran out.
    pub fn wait(&self, time: Duration, mut condition: impl FnMut(&State<Q>) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), time, |state| !condition(state));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn has_stopped(&self) -> bool {
        self.lock().outcome.is_some()
    }

    /// Waits for the thread to stop, and returns its outcome; `None` if a step takes over `patience`.
    pub fn join(&self, patience: Duration) -> Option<Result<()>> {
        loop {
            let steps = self.lock().steps;
            self.wait(patience, |state| state.outcome.is_some() || state.steps > steps)
                .then_some(())?;
            if let Some(outcome) = self.lock().outcome.as_mut() {
                return Some(std::mem::replace(outcome, Ok(())));
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut State<Q>)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn run(&self, mut step: impl FnMut(&Self, bool) -> Result<Next>) -> Result<()> {
        let mut next = Next::Now;
        loop {
            self.update(|state| state.steps += 1);
            match next {
                Next::Now => {}
                Next::Idle(time) => _ = self.wait(time, |state| state.is_woken),
                Next::Retry(time) => thread::sleep(time),
                Next::Stop => return Ok(()),
            }
            let mut state = self.lock();
            state.is_woken = false;
            let is_ending = state.is_ending;
            drop(state);
            next = step(self, is_ending)?;
        }
    }
}

/// When it is dropped, its thread writes what is left and stops.
pub struct BackgroundWriter<Q>(Arc<Shared<Q>>);

impl<Q: Send + 'static> BackgroundWriter<Q> {
    /// Calls `open` on a new thread, and waits for it. The thread then keeps calling the function
    /// that `open` returned, and tells it whether the writer has been dropped.
    pub fn start<Step: FnMut(&Shared<Q>, bool) -> Result<Next>>(
        name: &str,
        queue: Q,
        open: impl FnOnce() -> Result<Step> + Send + 'static,
    ) -> Result<Self> {
        let state = State { queue, is_woken: false, is_ending: false, steps: 0, outcome: None };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let writer = Self(shared.clone());
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| shared.run(open()?)));
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
            shared.update(|state| state.outcome = Some(outcome));
        })?;
        writer.wait(Duration::MAX, |state| state.steps > 0 || state.outcome.is_some());
        let failure = {
            let mut state = writer.lock();
            let has_opened = state.steps > 0;
            state.outcome.take_if(|_| !has_opened)
        };
        failure.unwrap_or(Ok(())).map(|()| writer)
    }

    pub fn shared(&self) -> Arc<Shared<Q>> {
        self.0.clone()
    }

    /// Waits until everything is written, however long that takes.
    pub fn finish(self) -> Result<()> {
        let shared = self.shared();
        drop(self);
        shared.join(Duration::MAX).unwrap_or(Ok(()))
    }
}

impl<Q> Deref for BackgroundWriter<Q> {
    type Target = Shared<Q>;

    fn deref(&self) -> &Shared<Q> {
        &self.0
    }
}

impl<Q> Drop for BackgroundWriter<Q> {
    fn drop(&mut self) {
        self.update(|state| (state.is_ending, state.is_woken) = (true, true));
    }
}
