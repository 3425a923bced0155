//! POSIX access control lists, which let users write to a folder whose owner and group do not say so.

use std::os::fd::{AsRawFd, OwnedFd};

/// From the kernel's `posix_acl.h`.
const USER: u16 = 0x02;
const GROUP: u16 = 0x08;
const WRITE: u8 = 0x02;
/// The kernel's `XATTR_SIZE_MAX`.
const MAX_BYTES: usize = 64 << 10;

pub enum Writer {
    User(u32),
    Group(u32),
}

/// Those that the list names with the right to write. It holds only if the mode's group bits, which
/// are the list's mask, have that right too.
pub fn writers(folder: &OwnedFd) -> Vec<Writer> {
    let (path, mut list) = (format!("/proc/self/fd/{}", folder.as_raw_fd()), vec![0; MAX_BYTES]);
    let length = rustix::fs::getxattr(path, "system.posix_acl_access", &mut list[..]).unwrap_or(0);
    // After the version, each `posix_acl_xattr_entry` is a tag, rights and an id, in little-endian.
    let (entries, _) = list.get(4..length).unwrap_or_default().as_chunks::<8>();
    let writer = |&[low, high, rights, _, id @ ..]: &[u8; 8]| {
        let id = u32::from_le_bytes(id);
        match u16::from_le_bytes([low, high]) {
            USER if rights & WRITE != 0 => Some(Writer::User(id)),
            GROUP if rights & WRITE != 0 => Some(Writer::Group(id)),
            _ => None,
        }
    };
    entries.iter().filter_map(writer).collect()
}
