//! SIGHUP: reads the configuration again, and applies what can change while counting.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::task::{JoinHandle, spawn_blocking};
use trident_collect::jobs::Target;
use trident_core::model::{Note, NoteCode};

use super::{Options, Run, systemd};

const PATTERN_KEYS: [&str; 2] = ["job-pattern", "part-pattern"];
const SINK_KEYS: [&str; 7] =
    ["output-dir", "keep-for", "keep-bytes", "listen", "listen-by", "listen-token", "summary-dir"];

/// The values of each key of the configuration.
pub type Values = BTreeMap<String, Vec<OsString>>;
pub type Reader = Arc<dyn Fn() -> Result<(Options, Values)> + Send + Sync>;

pub struct Configuration {
    read: Reader,
    /// The values in force.
    values: Values,
    reading: Option<JoinHandle<Result<(Options, Values)>>>,
}

impl Configuration {
    pub fn new(read: Reader, values: Values) -> Self {
        Self { read, values, reading: None }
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
            let now = NotifyState::MonotonicUsec(sys::monotonic().as_micros().cast_signed());
            systemd::notify(&[NotifyState::Reloading, now]);
            let (read, caller) = (configuration.read.clone(), self.caller.clone());
            // Another thread reads it, as a disk may hang.
            configuration.reading = Some(spawn_blocking(move || {
                let (options, values) = read()?;
                options.archive.iter().try_for_each(|archive| archive.prepare(caller.as_ref()))?;
                Ok((options, values))
            }));
        }
    }

    pub(super) fn reload(&mut self, read: Result<(Options, Values)>) -> Result<()> {
        let note = match read {
            Ok((options, values)) => self.apply(options, &values)?,
            Err(error) => Some(failure(&error)),
        };
        self.sinks.say(note.as_ref().map_or("Reloaded.", |note| &note.text));
        self.notes.extend(note);
        systemd::notify(&[NotifyState::Ready]);
        Ok(())
    }

    /// A key that is not handled here needs a restart.
    fn apply(&mut self, options: Options, new: &Values) -> Result<Option<Note>> {
        // What has been counted so far belongs to the old settings.
        self.sample(false)?;
        let Some(configuration) = &mut self.configuration else { return Ok(None) };
        // The sinks come first, since only they can fail: a port may be taken.
        if let Err(error) = self.sinks.reload(&options, &self.sources.jobs.live) {
            return Ok(Some(failure(&error)));
        }
        configuration.adopt(new, &SINK_KEYS);
        if configuration.adopt(new, &["interval"]) {
            self.sources.jobs.live.header.interval = options.interval;
        }
        if let Target::Jobs(discovery) = self.target
            && discovery.rules.awaited.is_empty()
            && configuration.adopt(new, &PATTERN_KEYS)
        {
            self.sources.with_tasks(|tasks| tasks.set_rules(options.rules))?;
        }
        let left = new.iter().filter(|(key, value)| configuration.values.get(*key) != Some(value));
        let left: Vec<_> = left.map(|(key, _)| key.as_str()).collect();
        let text = format!("Reloaded, but it takes a restart to change {}.", left.join(", "));
        Ok((!left.is_empty()).then(|| Note::new(NoteCode::RestartNeeded, text)))
    }
}
