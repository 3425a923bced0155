//! The calls that differ between Linux and macOS.
//!
//! macOS is only for reading and exporting recordings as an ordinary user. A thread cannot act as
//! another user there, so whatever needs that fails with [`unsupported`].

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod current;

use std::io;

pub use current::*;

/// The users and groups to which a folder's access control list gives the right to write.
#[derive(Default)]
pub struct AclWriters {
    pub users: Vec<u32>,
    pub groups: Vec<u32>,
}

pub fn unsupported() -> io::Error {
    let why = "acting as root or as another user is supported only on Linux; run without sudo";
    io::Error::new(io::ErrorKind::Unsupported, why)
}
