//! Tells systemd how the service is doing. Nothing is sent unless systemd has asked for it.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::Instant;

pub fn notify(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|error| log::warn!("cannot notify systemd: {error}"));
}

/// When to send the next keep-alive: early enough that one can be lost. `None` without a watchdog.
pub fn next_keep_alive() -> Option<Instant> {
    let timeout = sd_notify::watchdog_enabled().filter(|timeout| *timeout > Duration::ZERO)?;
    Some(Instant::now() + timeout / 3)
}
