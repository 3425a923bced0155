//! The running collector: it keeps time, reads the sources, and hands their records to the sinks.

mod clock;
mod control;
mod descriptors;
mod pause;
mod reload;
mod rotation;
mod signals;
mod sinks;
mod systemd;

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::unistd::Uid;
use sd_notify::NotifyState;
use tokio::io::unix::AsyncFd;
use tokio::time::{self, Instant, MissedTickBehavior};
use trident_collect::host::privileges::{self, Limits};
use trident_collect::host::{pid_namespace, topology};
use trident_collect::jobs::{Command, Rules, Target};
use trident_collect::sources::mpi::Preload;
use trident_collect::sources::tasks::Tasks;
use trident_collect::sources::{self, Sources};
use trident_core::analysis::Per;
use trident_core::catalog::Catalog;
use trident_core::model::{Ends, Note, NoteCode, Record};
use trident_files::caller::Caller;
use trident_render::Format;
use trident_render::prometheus::By;
use trident_store::recording::Archive;

use self::control::Control;
pub use self::control::Folder as ControlFolder;
pub use self::reload::Configuration;
use self::rotation::CoreRotation;
use self::signals::{Event, Signals};
pub use self::signals::{is_witness, run_witness};
pub use self::sinks::prometheus::{Address, Token};
pub use self::sinks::summaries::name as summary_names;
use self::sinks::{Files, Sinks};

/// CPU hotplug has many steps. The counters are opened again once no step has come for this long.
const HOTPLUG_QUIET: Duration = Duration::from_millis(20);
/// How long the last interval waits for the job's threads to make their last context switch. A
/// process is reported dead, and a cgroup can be removed, before that.
const LAST_SWITCH_WAIT: Duration = Duration::from_millis(100);
/// After a signal, how long the summary still waits for a reader that has stalled.
const LAST_WRITE_WAIT: Duration = Duration::from_secs(5);

pub struct Options {
    pub catalog: Arc<Catalog>,
    pub sources: sources::Options,
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub per: Per,
    pub format: Format,
    pub log: Option<PathBuf>,
    pub quiet: bool,
    pub summary: Option<PathBuf>,
    pub recording: Option<PathBuf>,
    /// The recording may replace a file.
    pub force: bool,
    pub archive: Option<Archive>,
    pub listen: Option<Address>,
    pub listen_by: By,
    pub listen_token: Option<Token>,
    pub summary_dir: Option<PathBuf>,
    /// How long summaries are kept.
    pub keep_for: Option<Duration>,
    /// The target has these already. They are here for a reload.
    pub rules: Rules,
    pub control_dir: PathBuf,
}

/// Watches `target` to its end. Returns how this process is to end.
pub fn run(
    find_target: impl FnOnce() -> Result<Target>,
    options: &Options,
    configuration: Option<Configuration>,
) -> Result<ExitStatus> {
    let limits = Limits::raise().context("cannot raise the resource limits")?;
    privileges::require_descriptors(0)?;
    let outer = pid_namespace::mount_proc()?;
    let target = find_target()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(watch(&target, options, configuration, limits, outer));
    // A write that we gave up on may never return.
    runtime.shutdown_background();
    status
}

async fn watch(
    target: &Target,
    options: &Options,
    configuration: Option<Configuration>,
    limits: Limits,
    outer: Option<pid_namespace::OuterMounts>,
) -> Result<ExitStatus> {
    let words = if let Target::Command(words) = target { Some(&words[..]) } else { None };
    let has_command = words.is_some();
    if let Some(words) = words {
        Command::look_for(words)?;
    } else {
        // Not with a command, which would inherit the affinity.
        topology::avoid_tickless_cpus();
        // A service may have been started at high priority, which our threads should not inherit.
        let _ = sys::keep_priority_from_children();
        // Fail before any file is made.
        privileges::require_tracing()?;
    }
    let caller = Caller::find()?;
    let inherited = has_command.then(|| descriptors::Inherited::take(options)).transpose();
    let inherited = inherited.context("cannot open /dev/null")?;
    let files = Files::open(options, caller.as_ref(), has_command)?;
    options.archive.iter().try_for_each(|archive| archive.prepare(caller.as_ref()))?;
    systemd::connect().context("cannot use NOTIFY_SOCKET")?;
    let keep_alive = systemd::next_keep_alive();
    let mut signals = Signals::catch(words, configuration.is_some(), keep_alive.is_some())?;
    let control = Uid::effective().is_root().then(|| Control::listen(&options.control_dir));
    let (catalog, interval) = (&options.catalog, options.interval);
    let mut sources = Sources::start(target, catalog, &options.sources, interval, caller.as_ref())?;
    // The wrapper's folder must stay for as long as the command may start programs.
    let preload = sources.preload.take();
    let live = &mut sources.jobs.live;
    let control = control.transpose().unwrap_or_else(|error| {
        let text = format!("It cannot be paused: {error:#}.");
        live.header.notes.push(Note::new(NoteCode::NoControl, text));
        None
    });
    let mut sinks = Sinks::open(files, options, caller.as_ref(), configuration.is_some())?;
    sinks.publish(live.opening_records(), live)?;

    if let Some((words, inherited)) = words.zip(inherited) {
        let joiner = sources.tasks().map(|tasks| tasks.join_hook()).transpose()?;
        let join = move || {
            outer.iter().try_for_each(pid_namespace::OuterMounts::enter)?;
            joiner.as_ref().map_or(Ok(()), |join| join())
        };
        let variable = preload.as_ref().map(Preload::variable);
        let launch = |last| Command::launch(words, variable, caller.clone(), limits, join, last);
        sources.follow(signals.launch(launch)?);
        inherited.release();
    }
    // A moved thread is charged to its old job until we run, so we must not queue behind the jobs.
    sys::raise_priority();

    let mut run = Run {
        target,
        signals,
        sources,
        sinks,
        notes: Vec::new(),
        caller,
        keep_alive,
        configuration,
        control,
        paused: false,
        retry_resume: None,
    };
    let counted = run.count(options).await;
    systemd::notify(&[NotifyState::Stopping]);
    let Run { mut signals, sources, sinks, control, .. } = run;
    drop((sources, control));

    // What was counted is reported even after a failure.
    let mut finishing = tokio::task::spawn_blocking(|| sinks.finish());
    let mut give_up = None;
    let reported = loop {
        tokio::select! {
            finished = &mut finishing => break finished?,
            () = until(give_up) => break Err(anyhow!("stopped while waiting to write the summary")),
            event = signals.next() => {
                if matches!(event?, Event::Stop | Event::CommandEnded) {
                    give_up = give_up.or(Some(Instant::now() + LAST_WRITE_WAIT));
                }
            }
        }
    };

    // The command outlives a time limit, a closed pipe and a failure of ours.
    let status = signals.finish().await?;
    counted.and(reported).map(|()| status)
}

struct Run<'a> {
    target: &'a Target,
    signals: Signals,
    sources: Sources,
    sinks: Sinks,
    /// The notes for the next interval.
    notes: Vec<Note>,
    caller: Option<Caller>,
    /// When systemd's watchdog must next hear from us.
    keep_alive: Option<Instant>,
    configuration: Option<Configuration>,
    control: Option<Control>,
    paused: bool,
    retry_resume: Option<Instant>,
}

impl Run<'_> {
    /// Counts until the target ends or we are told to stop, and emits the last sample.
    async fn count(&mut self, options: &Options) -> Result<()> {
        let start = self.sources.started;
        let stop = options.duration.map(|duration| start + duration);
        let (mut ticks, mut cores) = self.start_timers(start);
        let mut reopen_counters = None;
        let wakeup_fd =
            self.sources.tasks().map(|tasks| sys::awaitable(tasks.wakeup_fd())).transpose()?;
        let end_fd = self.target.end_fd().map(sys::awaitable).transpose()?;

        self.follow_pauses(None)?;
        systemd::notify(&[NotifyState::Ready]);

        let mut ended = self.target.has_ended()?;
        while !ended && self.sinks.are_wanted() {
            let source_due = self.sources.due();
            tokio::select! {
                biased;
                () = until(stop) => break,
                event = self.signals.next() => match event? {
                    Event::Stop => break,
                    Event::CommandEnded => ended = true,
                    Event::OutOfTime => {
                        let text = "Counting ended before the command did: the collector has \
                                    used the CPU time that `ulimit -t` allows.";
                        self.notes.push(Note::new(NoteCode::CpuLimit, text));
                        break;
                    }
                    Event::Reload => self.begin_reload(),
                },
                read = Configuration::next(self.configuration.as_mut()) => {
                    self.reload(read)?;
                    if ticks.period() != self.sources.jobs.live.header.interval {
                        (ticks, cores) = self.start_timers(Instant::now());
                    }
                }
                client = Control::next(self.control.as_ref()) => self.follow_pauses(Some(client))?,
                () = until(self.retry_resume) => self.follow_pauses(None)?,
                () = until(self.keep_alive) => {
                    self.keep_alive = systemd::next_keep_alive();
                    systemd::notify(&[NotifyState::Watchdog]);
                }
                _ = ticks.tick() => {
                    self.sources.with_tasks(Tasks::reopen_cpus)?;
                    self.sample(false)?;
                }
                named = self.sources.named_paths() => self.publish(named.into_records())?,
                () = self.sinks.woken() => self.sinks.serve(),
                () = until(cores.due()) => {
                    let for_all = cores.is_for_all();
                    cores.advance(for_all, self.sources.with_tasks(|tasks| tasks.rotate(for_all))?);
                }
                () = until(source_due) => self.sources.tick(),
                () = until(reopen_counters) => {
                    reopen_counters = None;
                    self.sources.with_tasks(Tasks::reopen_cpus)?;
                }
                woken = optional(end_fd.as_ref().map(AsyncFd::readable)) => {
                    woken?.clear_ready();
                    ended = self.target.has_ended()?;
                }
                woken = optional(wakeup_fd.as_ref().map(AsyncFd::readable)) => {
                    let mut ready = woken?;
                    let wakeups = self.sources.with_tasks(Tasks::handle_wakeups)?;
                    if wakeups.more {
                        tokio::task::yield_now().await;
                    } else {
                        ready.clear_ready();
                    }
                    if wakeups.may_start {
                        cores.expect_job();
                    }
                    if wakeups.hotplug {
                        reopen_counters = Some(Instant::now() + HOTPLUG_QUIET);
                    }
                    if wakeups.nearly_full {
                        self.sample(false)?;
                    }
                }
            }
            ended |= self.sources.tasks().is_some_and(|tasks| tasks.is_over());
        }

        if ended {
            let root = match self.target {
                Target::Tree(tree) => Some(tree.root()),
                _ => self.sources.jobs.command,
            };
            let deadline = Instant::now() + LAST_SWITCH_WAIT;
            while self.sources.with_tasks(|tasks| tasks.any_alive(root))?
                && Instant::now() < deadline
            {
                time::sleep(Duration::from_millis(1)).await;
            }
        }
        self.sample(true)
    }

    /// Starts the timers of the intervals and of the counters' rotation.
    fn start_timers(&mut self, start: Instant) -> (time::Interval, CoreRotation) {
        let interval = self.sources.jobs.live.header.interval;
        let mut ticks = time::interval_at(start + interval, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        self.sources.set_interval(start, interval);
        let turns = self.sources.tasks().map_or(0, |tasks| tasks.turns());
        (ticks, CoreRotation::new(turns, start, interval))
    }

    /// Ends an interval.
    fn sample(&mut self, is_last: bool) -> Result<()> {
        let mut interval = self.sources.read(is_last)?;
        interval.notes.splice(..0, self.notes.drain(..));
        let live = &self.sources.jobs.live;
        clock::annotate(&mut interval, live.now, live.header.interval, self.paused);
        self.publish(interval.into_records())
    }

    fn publish(&mut self, records: Vec<Record>) -> Result<()> {
        if !records.is_empty() {
            let (ends, live) = (Ends::of(&records), &mut self.sources.jobs.live);
            self.sinks.publish(records, live)?;
            live.retire(&ends);
        }
        Ok(())
    }
}

/// Waits for `future`, or for ever if there is none.
async fn optional<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

async fn until(moment: Option<Instant>) {
    optional(moment.map(time::sleep_until)).await;
}
