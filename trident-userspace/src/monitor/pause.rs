//! Closes the counters while a pause holds.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::time::Instant;
use trident_core::model::{Note, NoteCode};

use super::control::DONE;
use super::{Run, systemd};

const RETRY_AFTER: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// Pauses or resumes, as the files in the control folder say. The change falls between two intervals.
    pub(super) fn follow_pauses(&mut self, client: Option<UnixStream>) -> Result<()> {
        let Some(control) = &self.control else { return Ok(()) };
        let keys = control.folder.keys().unwrap_or_default();
        let mut answer = DONE.to_owned();
        self.retry_resume = None;
        if !keys.is_empty() && !self.paused {
            self.sample(false)?;
            self.sources.pause()?;
            self.paused = true;
            let text = "Counters were paused: only times and waits were measured meanwhile.";
            self.notes.push(Note::new(NoteCode::Paused, text));
            self.sinks.say(&format!("Paused, for {}.", keys.join(", ")));
        } else if keys.is_empty() && self.paused {
            if let Err(error) = self.sources.resume() {
                self.sources.pause()?;
                self.retry_resume = Some(Instant::now() + RETRY_AFTER);
                answer = format!("Cannot resume yet, and will try again: {error:#}");
                self.sinks.say(&answer);
            } else {
                self.sample(false)?;
                self.paused = false;
                self.sinks.say("Resumed.");
            }
        }
        systemd::notify(&[NotifyState::Status(if self.paused { "Paused" } else { "Counting" })]);
        // The client may have given up.
        let _ = client.map(|mut client| client.write_all(answer.as_bytes()));
        Ok(())
    }
}
