//! The running collector: starts the sources, keeps time, and hands the records to the outputs.

mod control;
mod daily;
mod delivery;
mod descriptors;
mod journal;
mod listen;
mod outlets;
mod outputs;
mod pause;
mod reload;
mod roll;
mod rotation;
mod signals;
mod sources;
mod systemd;
mod timekeeper;
mod token;
mod writer;

use std::{io, os::fd::OwnedFd, path::PathBuf, process::ExitStatus, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Uid;
use tokio::{
    io::unix::{AsyncFd, AsyncFdReadyGuard},
    time::{self, Instant, MissedTickBehavior},
};
use trident_collect::{
    host::{
        pid_namespace,
        privileges::{self, Limits},
        topology,
    },
    jobs::{Command, Rules, Target},
    plan::Request,
    sources::{
        mpi::Preload,
        tasks::{self, Tasks},
    },
};
use trident_core::{
    analysis::Per,
    catalog::Catalog,
    model::{Note, NoteCode, Record},
};
use trident_files::caller::Caller;
use trident_render::Format;
use trident_store::recording::Archive;

use self::{
    control::Control,
    daily::Daily,
    outputs::{Files, Outputs},
    roll::Roll,
    rotation::{CoreRotation, UncoreRotation},
    signals::{Event, Signals},
    sources::Sources,
    systemd::Systemd,
};
pub use self::{
    control::Folder as ControlFolder,
    delivery::name as summary_names,
    listen::Address,
    outlets::Settings as OutletSettings,
    reload::Configuration,
    signals::{is_witness, run_witness},
    token::Token,
};

/// Hotplug takes many steps: the counters are opened again once none has come for this long.
const HOTPLUG_QUIET: Duration = Duration::from_millis(20);
/// A process is reported dead, and a cgroup can be removed, before their threads' last switches.
const LAST_SWITCH_WAIT: Duration = Duration::from_millis(100);
/// How long a signal lets the summary wait for a reader that has stalled.
const LAST_WRITE_WAIT: Duration = Duration::from_secs(5);

pub struct Options {
    pub catalog: Arc<Catalog>,
    pub request: Request,
    pub spare_counters: u32,
    pub tasks: tasks::Options,
    pub sysfs: PathBuf,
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
    pub outlets: OutletSettings,
    /// The target has them already; they are here for a reload.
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
        // Not for a command, which would inherit it.
        topology::avoid_tickless_cpus();
        // A service may be started at our priority already.
        let _ = sys::keep_priority_from_children();
        // Before any file is made.
        privileges::require_tracing()?;
    }
    let caller = Caller::find()?;
    let inherited = has_command.then(|| descriptors::Inherited::take(options)).transpose();
    let inherited = inherited.context("cannot open /dev/null")?;
    let catalog = options.catalog.clone();
    let files = Files::open(options, caller.as_ref(), has_command)?;
    options.archive.iter().try_for_each(|archive| archive.prepare(caller.as_ref()))?;
    let systemd = Systemd::find()?;
    let has_watchdog = systemd.hungry_at().is_some();
    let mut signals = Signals::catch(words, configuration.is_some(), has_watchdog)?;
    let control = Uid::effective().is_root().then(|| Control::listen(&options.control_dir));
    let (mut sources, mut header) = Sources::start(target, &catalog, options, caller.as_ref())?;
    // It stays for as long as the command may start programs.
    let preload = sources.preload.take();
    let control = control.transpose().unwrap_or_else(|error| {
        header
            .notes
            .push(Note::new(NoteCode::NoControl, format!("It cannot be paused: {error:#}.")));
        None
    });
    let mut roll = Roll::new(header);
    target.jobs().into_iter().for_each(|job| roll.push(&Record::Job(job)));
    let daily = options.archive.clone().map(|archive| Daily::start(archive, caller.clone()));
    let daily = daily.transpose()?;
    let mut outputs =
        Outputs::start(files, options, configuration.is_some(), catalog, caller.clone())?;
    outputs.emit(roll.call())?;

    let mut command = None;
    if let Some((words, inherited)) = words.zip(inherited) {
        let joiner = sources.tasks().map(|tasks| tasks.join_hook()).transpose()?;
        let join = move || {
            outer.iter().try_for_each(pid_namespace::OuterMounts::enter)?;
            joiner.as_ref().map_or(Ok(()), |join| join())
        };
        let variable = preload.as_ref().map(Preload::variable);
        let launch = |last| Command::launch(words, variable, caller.clone(), limits, join, last);
        sources.follow(*command.insert(signals.launch(launch)?));
        inherited.release();
    }
    // A moved thread is charged to its old job until we run, so we must not queue behind the jobs.
    sys::raise_priority();

    let mut run = Run {
        target,
        signals,
        command,
        caller,
        sources,
        outputs,
        daily,
        roll,
        notes: Vec::new(),
        systemd,
        configuration,
        control,
        paused: false,
        retry_resume: None,
    };
    let counted = run.count(options).await;
    run.systemd.stopping();
    let Run { mut signals, sources, outputs, daily, control, .. } = run;
    drop((sources, control));

    // What was counted is reported even after a failure.
    let mut finishing = tokio::task::spawn_blocking(|| {
        daily.map_or(Ok(()), |daily| daily.recorder.finish()).and(outputs.finish())
    });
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
    /// Its pid.
    command: Option<u32>,
    sources: Sources,
    outputs: Outputs,
    daily: Option<Daily>,
    roll: Roll,
    /// For the next sample.
    notes: Vec<Note>,
    caller: Option<Caller>,
    systemd: Systemd,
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
        let (mut ticks, mut cores, mut uncore) = self.pace(start);
        let mut revival = None;
        let bell =
            self.sources.tasks().map(|tasks| sys::awaitable(tasks.wakeup_fd())).transpose()?;
        let alarm = self.target.end_fd().map(sys::awaitable).transpose()?;

        self.follow_pauses(None)?;
        self.systemd.ready();

        let mut ended = self.target.has_ended()?;
        while !ended {
            tokio::select! {
                biased;
                () = until(stop) => break,
                () = self.outputs.are_unwanted(), if self.daily.is_none() => break,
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
                    if ticks.period() != self.roll.header.interval {
                        (ticks, cores, uncore) = self.pace(Instant::now());
                    }
                }
                asker = Control::next(self.control.as_ref()) => self.follow_pauses(Some(asker))?,
                () = until(self.retry_resume) => self.follow_pauses(None)?,
                () = until(self.systemd.hungry_at()) => self.systemd.feed(),
                _ = ticks.tick() => {
                    self.sources.with_tasks(Tasks::reopen_cpus)?;
                    self.sample(false)?;
                }
                records = self.sources.named() => self.publish(records)?,
                () = self.outputs.outlets.are_asked() => self.outputs.answer(),
                () = until(cores.due()) => {
                    let for_all = cores.is_for_all();
                    cores.advance(for_all, self.sources.with_tasks(|tasks| tasks.rotate(for_all))?);
                }
                () = until(uncore.due()) => {
                    self.sources.uncore().rotate();
                    uncore.advance();
                }
                () = until(revival) => {
                    revival = None;
                    self.sources.with_tasks(Tasks::reopen_cpus)?;
                }
                woken = readable(alarm.as_ref()) => {
                    woken?.clear_ready();
                    ended = self.target.has_ended()?;
                }
                woken = readable(bell.as_ref()) => {
                    let mut ready = woken?;
                    let attended = self.sources.with_tasks(Tasks::handle_wakeups)?;
                    if attended.more {
                        tokio::task::yield_now().await;
                    } else {
                        ready.clear_ready();
                    }
                    if attended.may_start {
                        cores.expect_job();
                    }
                    if attended.hotplug {
                        revival = Some(Instant::now() + HOTPLUG_QUIET);
                    }
                    if attended.nearly_full {
                        self.sample(false)?;
                    }
                }
            }
            ended |= self.sources.tasks().is_some_and(|tasks| tasks.is_over());
        }

        if ended {
            let root =
                if let Target::Tree(tree) = self.target { Some(tree.root()) } else { self.command };
            let deadline = Instant::now() + LAST_SWITCH_WAIT;
            while self.sources.with_tasks(|tasks| tasks.any_alive(root))?
                && Instant::now() < deadline
            {
                time::sleep(Duration::from_millis(1)).await;
            }
        }
        self.sample(true)
    }

    fn pace(&mut self, start: Instant) -> (time::Interval, CoreRotation, UncoreRotation) {
        let interval = self.roll.header.interval;
        let mut ticks = time::interval_at(start + interval, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let turns = self.sources.tasks().map_or(0, |tasks| tasks.turns());
        let is_round = self.sources.uncore_round_per_interval;
        let uncore = UncoreRotation::new(self.sources.uncore().turns(), start, interval, is_round);
        (ticks, CoreRotation::new(turns, start, interval), uncore)
    }

    fn sample(&mut self, last: bool) -> Result<()> {
        let read = self.sources.read(last)?;
        let mut records: Vec<_> = self.notes.drain(..).map(Record::Note).collect();
        for record in read {
            if let Record::Sample(sample) = &record {
                let Roll { now, header, .. } = &self.roll;
                records.extend(timekeeper::remarks(sample, *now, header.interval, self.paused));
            }
            records.push(record);
        }
        self.publish(records)
    }

    fn publish(&mut self, mut records: Vec<Record>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let trouble = self.daily.as_mut().and_then(|daily| daily.send(records.clone(), &self.roll));
        for record in &records {
            self.roll.push(record);
        }
        records.splice(..0, trouble.map(Record::Note));
        self.outputs.emit(records)
    }
}

async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) => time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

async fn readable(
    descriptor: Option<&AsyncFd<OwnedFd>>,
) -> io::Result<AsyncFdReadyGuard<'_, OwnedFd>> {
    match descriptor {
        Some(descriptor) => descriptor.readable().await,
        None => std::future::pending().await,
    }
}
