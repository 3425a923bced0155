//! Tells systemd how the service is doing. Nothing is sent unless systemd has asked for it.
//!
//! The messages are `sd_notify`'s, but not the socket. Its `notify` (0.5) blocks: with a reader that
//! had stalled, counting stopped after 11 messages. It also cannot reach an abstract socket.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, io};

use sd_notify::NotifyState;
use tokio::time::Instant;

static SOCKET: OnceLock<(UnixDatagram, SocketAddr)> = OnceLock::new();

/// Opens the socket now, since there may be no descriptor to spare later.
pub fn connect() -> io::Result<()> {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(name),
    }?;
    let socket = UnixDatagram::unbound()?;
    SOCKET.get_or_init(|| (socket, address)).0.set_nonblocking(true)
}

pub fn notify(states: &[NotifyState]) {
    let lines: Vec<_> = states.iter().map(NotifyState::to_string).collect();
    if let Some((socket, address)) = SOCKET.get()
        && let Err(error) = socket.send_to_addr(lines.join("\n").as_bytes(), address)
    {
        log::warn!("cannot notify systemd: {error}");
    }
}

/// When to send the next keep-alive: early enough that one can be lost. `None` without a watchdog.
pub fn next_keep_alive() -> Option<Instant> {
    let timeout = sd_notify::watchdog_enabled().filter(|timeout| *timeout > Duration::ZERO)?;
    Some(Instant::now() + timeout / 3)
}
