//! Tells systemd how the service is doing, as `sd_notify(3)` describes.

use std::{
    env,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::time::Instant;

/// Does nothing unless systemd has asked to be told.
pub struct Systemd {
    socket: Option<(UnixDatagram, SocketAddr)>,
    watchdog: Option<Duration>,
    fed: Instant,
}

impl Systemd {
    pub fn find() -> Result<Self> {
        let open = |name: &std::ffi::OsStr| {
            let address = match name.as_bytes().strip_prefix(b"@") {
                Some(name) => SocketAddr::from_abstract_name(name),
                None => SocketAddr::from_pathname(name),
            }?;
            let socket = UnixDatagram::unbound()?;
            socket.set_nonblocking(true).map(|()| (socket, address))
        };
        let socket = env::var_os("NOTIFY_SOCKET").as_deref().map(open).transpose();
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let watchdog = number("WATCHDOG_USEC").filter(|micros| is_ours && *micros > 0);
        Ok(Self {
            socket: socket.context("cannot use NOTIFY_SOCKET")?,
            watchdog: watchdog.map(Duration::from_micros),
            fed: Instant::now(),
        })
    }

    pub fn ready(&self) {
        self.tell("READY=1");
    }

    pub fn status(&self, status: &str) {
        self.tell(&format!("STATUS={status}"));
    }

    pub fn reloading(&self) {
        self.tell(&format!("RELOADING=1\nMONOTONIC_USEC={}", sys::monotonic().as_micros()));
    }

    pub fn stopping(&self) {
        self.tell("STOPPING=1");
    }

    /// When to [`Self::feed`] the watchdog: early enough that one message can be lost.
    pub fn hungry_at(&self) -> Option<Instant> {
        self.watchdog.map(|patience| self.fed + patience / 3)
    }

    pub fn feed(&mut self) {
        self.fed = Instant::now();
        self.tell("WATCHDOG=1");
    }

    fn tell(&self, state: &str) {
        if let Some((socket, address)) = &self.socket
            && let Err(error) = socket.send_to_addr(state.as_bytes(), address)
        {
            log::warn!("cannot notify systemd: {error}");
        }
    }
}
