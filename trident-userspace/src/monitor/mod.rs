//! The running collector: starts the sources, keeps time, and hands the records to the outputs.

mod rotation;
mod signals;
mod sources;
mod writer;

use std::{
    io::{self, BufWriter, Write},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::unix::AsyncFd,
    time::{self, Instant, MissedTickBehavior},
};

use self::{
    rotation::Rotation,
    signals::{Event, Signals},
    sources::Sources,
    writer::{Destination, Writer},
};
use crate::{
    analysis::Per,
    catalog::Catalog,
    collect::tasks,
    host::privileges::{self, Caller, Limits},
    jobs::{Command, Target},
    model::Record,
    output::{Format, Live},
    plan::Request,
    sys,
};

/// Hotplug takes many steps: the counters are opened again once none has come for this long.
const HOTPLUG_QUIET: Duration = Duration::from_millis(20);
/// A process is reported dead, and a cgroup can be removed, before their threads' last switches.
const LAST_SWITCH_WAIT: Duration = Duration::from_millis(100);

pub struct Options {
    pub request: Request,
    pub tasks: tasks::Options,
    pub sysfs: PathBuf,
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub per: Per,
    pub format: Format,
    pub log: Option<PathBuf>,
    pub summary: Option<PathBuf>,
}

/// Watches `target` to its end. Returns the exit status.
pub fn run(find_target: impl FnOnce() -> Result<Target>, options: &Options) -> Result<u8> {
    let limits = Limits::raise().context("cannot raise the resource limits")?;
    privileges::require_descriptors(0)?;
    let target = find_target()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(watch(&target, options, limits))
}

async fn watch(target: &Target, options: &Options, limits: Limits) -> Result<u8> {
    let has_command = matches!(target, Target::Command(_));
    let caller = Caller::find()?;
    let catalog = Arc::new(Catalog::builtin());
    let signals = Signals::catch(has_command)?;
    let (sources, header) = Sources::start(target, &catalog, options)?;

    // Only now, so that a run that cannot start leaves an earlier one's files alone.
    let create = |path: &PathBuf| privileges::create_for(caller.as_ref(), path);
    let summary = options.summary.as_ref().map(create).transpose()?;
    let destination =
        Destination::choose(options.log.as_ref().map(create).transpose()?, has_command)?;
    let live = Live::new(options.format, options.per, destination.wants_colour(), catalog);
    let mut run =
        Run { target, signals, command: None, sources, live, writer: Writer::start(destination)? };
    run.emit(
        [Record::Header(header)].into_iter().chain(target.jobs().into_iter().map(Record::Job)),
    )?;

    if let Target::Command(words) = target {
        let join = run.sources.tasks.joiner()?;
        run.command =
            Some(Command::launch(words, caller, limits, run.signals.inherited_mask, join)?);
    }
    // A moved thread is charged to its old job until we run, so we must not queue behind the jobs.
    // This holds for our thread alone, and a lower priority costs only some of that accuracy.
    let _ = rustix::process::setpriority_process(None, -20);

    let counted = run.count(options).await;
    let Run { signals, mut command, sources, live, writer, .. } = run;
    drop(sources);
    let reported = counted.and_then(|()| {
        if let Some((file, path)) = summary.zip(options.summary.as_ref()) {
            let mut file = BufWriter::new(file);
            let written = live.summary_json(&mut file).and_then(|()| file.flush());
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        writer.finish(|out| live.finish(out))
    });

    // The command outlives a time limit, a closed pipe and a failure of ours.
    let mut status = 0;
    if let Some(command) = &mut command {
        status = loop {
            match command.status()? {
                Some(status) => break status,
                None => signals.next(Some(command)).await?,
            };
        };
    }
    reported.map(|()| status)
}

struct Run<'a> {
    target: &'a Target,
    signals: Signals,
    command: Option<Command>,
    sources: Sources,
    live: Live,
    writer: Writer,
}

impl Run<'_> {
    /// Counts until the target ends or we are told to stop, and emits the last sample.
    async fn count(&mut self, options: &Options) -> Result<()> {
        let start = self.sources.started;
        let stop = options.duration.map(|duration| start + duration);
        let mut ticks = time::interval_at(start + options.interval, options.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut rotation = Rotation::new(self.sources.tasks.turns(), start, options.interval);
        let mut revival = None;
        let bell = Some(sys::awaitable(self.sources.tasks.bell())?);
        let alarm = self.target.alarm().map(sys::awaitable).transpose()?;

        let mut ended = self.target.has_ended()?;
        while !ended {
            tokio::select! {
                biased;
                () = until(stop) => break,
                () = self.writer.closed() => break,
                event = self.signals.next(self.command.as_mut()) => match event? {
                    Event::Stop => break,
                    Event::CommandEnded => ended = true,
                },
                _ = ticks.tick() => {
                    self.sources.tasks.revive()?;
                    self.sample(false)?;
                }
                () = until(rotation.due()) => rotation.advance(self.sources.tasks.rotate()?),
                () = until(revival) => {
                    revival = None;
                    self.sources.tasks.revive()?;
                }
                woken = readable(alarm.as_ref()) => ended = woken.is_ok() && self.target.has_ended()?,
                woken = readable(bell.as_ref()) => {
                    woken?;
                    if self.sources.tasks.attend()? {
                        revival = Some(Instant::now() + HOTPLUG_QUIET);
                    }
                    if self.sources.tasks.is_brimming() {
                        self.sample(false)?;
                    }
                }
            }
        }

        if ended {
            let root = if let Target::Tree(tree) = self.target {
                Some(tree.root())
            } else {
                self.command.as_ref().map(Command::pid)
            };
            let deadline = Instant::now() + LAST_SWITCH_WAIT;
            while self.sources.tasks.any_alive(root)? && Instant::now() < deadline {
                time::sleep(Duration::from_millis(1)).await;
            }
        }
        self.sample(true)
    }

    fn sample(&mut self, last: bool) -> Result<()> {
        let records = self.sources.read(last)?;
        self.emit(records)
    }

    fn emit(&mut self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let mut text = Vec::new();
        records.into_iter().try_for_each(|record| self.live.push(&record, &mut text))?;
        if let Some(note) = self.writer.send(text.into()) {
            // It reaches the summary; the reader that it concerns is not listening.
            self.live.push(&Record::Note(note), &mut io::sink())?;
        }
        Ok(())
    }
}

async fn until(moment: Option<Instant>) {
    match moment {
        Some(moment) => time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

async fn readable(descriptor: Option<&AsyncFd<OwnedFd>>) -> io::Result<()> {
    match descriptor {
        Some(descriptor) => descriptor.readable().await.map(|mut ready| ready.clear_ready()),
        None => std::future::pending().await,
    }
}
