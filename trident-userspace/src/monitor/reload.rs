//! SIGHUP: reads the configuration again, and applies what can change while counting.

use std::{collections::BTreeMap, ffi::OsString, sync::Arc};

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};
use trident_collect::jobs::Target;
use trident_core::model::{Note, NoteCode};
use trident_files::caller::Caller;

use super::{Options, Run, daily::Daily};

const PATTERNS: [&str; 2] = ["job-pattern", "part-pattern"];
const ARCHIVE: [&str; 3] = ["output-dir", "keep-for", "keep-bytes"];
const OUTLETS: [&str; 4] = ["listen", "listen-by", "listen-token", "summary-dir"];

/// The values of each key of the configuration.
pub type Values = BTreeMap<String, Vec<OsString>>;
pub type Reader = Arc<dyn Fn() -> Result<(Options, Values)> + Send + Sync>;

pub struct Configuration {
    read: Reader,
    /// Those in force.
    values: Values,
    reading: Option<JoinHandle<Result<(Options, Values)>>>,
}

impl Configuration {
    pub fn new(read: Reader, values: Values) -> Self {
        Self { read, values, reading: None }
    }

    /// Begins to read it, on another thread, as a disk may hang.
    fn read_again(&mut self, caller: Option<Caller>) {
        let read = self.read.clone();
        self.reading = Some(spawn_blocking(move || {
            let (options, values) = read()?;
            options.archive.iter().try_for_each(|archive| archive.prepare(caller.as_ref()))?;
            Ok((options, values))
        }));
    }

    pub(super) async fn next(this: Option<&mut Self>) -> Result<(Options, Values)> {
        let Some(Self { reading, .. }) = this else { return std::future::pending().await };
        let Some(task) = reading else { return std::future::pending().await };
        let read = task.await;
        *reading = None;
        read?
    }

    /// Takes on the `new` values of `keys`, and says whether any has changed.
    fn adopt(&mut self, new: &Values, keys: &[&str]) -> bool {
        let changed = keys.iter().any(|key| self.values.get(*key) != new.get(*key));
        self.values.extend(new.clone().into_iter().filter(|(key, _)| keys.contains(&&**key)));
        changed
    }
}

fn failure(error: &anyhow::Error) -> Note {
    Note::new(NoteCode::ReloadFailed, format!("Not reloaded, so nothing changes: {error:#}"))
}

impl Run<'_> {
    pub(super) fn begin_reload(&mut self) {
        if let Some(configuration) = &mut self.configuration {
            self.systemd.reloading();
            configuration.read_again(self.caller.clone());
        }
    }

    pub(super) fn reload(&mut self, read: Result<(Options, Values)>) -> Result<()> {
        let note = match read {
            Ok((options, values)) => self.apply(options, &values)?,
            Err(error) => Some(failure(&error)),
        };
        self.outputs.journal.say(note.as_ref().map_or("Reloaded.", |note| &note.text));
        if let Some(note) = note {
            self.outputs.journal.has_said(&note);
            self.notes.push(note);
        }
        self.systemd.ready();
        Ok(())
    }

    /// A key that is not named here takes a restart.
    fn apply(&mut self, options: Options, new: &Values) -> Result<Option<Note>> {
        // What has been counted so far belongs to the old settings.
        self.sample(false)?;
        let Some(configuration) = &mut self.configuration else { return Ok(None) };
        // First, as a port may turn out to be taken.
        if let Err(error) = self.outputs.configure(&options.outlets, &self.roll.call()) {
            return Ok(Some(failure(&error)));
        }
        configuration.adopt(new, &OUTLETS);
        if configuration.adopt(new, &["interval"]) {
            self.roll.header.interval = options.interval;
        }
        if let Target::Jobs(discovery) = self.target
            && discovery.rules.awaited.is_empty()
            && configuration.adopt(new, &PATTERNS)
        {
            self.sources.with_tasks(|tasks| tasks.set_rules(options.rules))?;
        }
        if configuration.adopt(new, &ARCHIVE) {
            match (self.daily.take(), options.archive) {
                (Some(daily), Some(archive)) => self.daily.insert(daily).recorder.keep_in(archive),
                (None, Some(archive)) => {
                    self.daily = Some(Daily::start(archive, self.caller.clone())?);
                }
                (Some(daily), None) => drop(spawn_blocking(|| daily.recorder.finish())),
                (None, None) => {}
            }
        }
        let left = new.iter().filter(|(key, value)| configuration.values.get(*key) != Some(value));
        let left: Vec<_> = left.map(|(key, _)| key.as_str()).collect();
        let text = format!("Reloaded, but it takes a restart to change {}.", left.join(", "));
        Ok((!left.is_empty()).then(|| Note::new(NoteCode::RestartNeeded, text)))
    }
}
