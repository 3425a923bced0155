//! Lets go of the counters while a pause holds.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use trident_core::model::{Note, NoteCode};

use super::{Run, control::Asker};

const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// Brings the counters into line with the pauses. The change falls between two intervals.
    pub(super) fn follow_pauses(&mut self, asker: Option<Asker>) -> Result<()> {
        let Some(control) = &self.control else { return Ok(()) };
        let keys = control.folder.keys().unwrap_or_default();
        let mut failure = None;
        self.retry_resume = None;
        if !keys.is_empty() && !self.paused {
            self.sample(false)?;
            self.sources.pause()?;
            self.paused = true;
            let text = "Counters were paused: only times and waits were measured meanwhile.";
            self.notes.push(Note::new(NoteCode::Paused, text));
            self.outputs.journal.say(&format!("Paused, for {}.", keys.join(", ")));
        } else if keys.is_empty() && self.paused {
            if let Err(error) = self.sources.resume() {
                self.sources.pause()?;
                self.retry_resume = Some(Instant::now() + RETRY_AFTER);
                let text = format!("Cannot resume yet, and will try again: {error:#}");
                self.outputs.journal.say(&text);
                failure = Some(text);
            } else {
                self.sample(false)?;
                self.paused = false;
                self.outputs.journal.say("Resumed.");
            }
        }
        self.systemd.status(if self.paused { "Paused" } else { "Counting" });
        if let Some(asker) = asker {
            asker.answer(failure.as_deref());
        }
        Ok(())
    }
}
