//! The descriptors that this process inherits, or receives over a socket.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io};

/// Runs before `main`, because Rust's runtime would fill closed descriptors without `O_CLOEXEC`.
#[used]
#[unsafe(link_section = ".init_array")]
static FILL_CLOSED: extern "C" fn() = fill_closed;

/// Opens `/dev/null` on each closed standard descriptor, so that none of our files gets its number.
/// An exec closes the descriptor again, so a command inherits it closed, as we did.
extern "C" fn fill_closed() {
    for standard in 0..3 {
        // SAFETY: the path outlives the call, which takes the lowest free number.
        unsafe {
            if libc::fcntl(standard, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

/// Takes the inherited descriptors above 2. Call this once, before any thread is started.
pub fn take_inherited() -> Vec<OwnedFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the call only reads a flag. It just fails for the listing's own, closed descriptor.
    let survives_exec = |number| unsafe { libc::fcntl(number, libc::F_GETFD) == 0 };
    let inherited = open.into_iter().filter(|number| *number >= 3 && survives_exec(*number));
    // SAFETY: nothing owns these descriptors, because all of ours have `FD_CLOEXEC` set.
    inherited.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()
}

/// Closes all but the standard descriptors. Call before the process has opened any.
pub fn close_inherited() {
    // SAFETY: nothing owns the descriptors yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } != 0 {
        // An old libseccomp does not know `close_range`, so the service's filter cannot allow it.
        drop(take_inherited());
    }
}

/// Reads from a Unix socket. Returns the first attached descriptor too, and closes any others.
pub fn receive_descriptor(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<OwnedFd>)> {
    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut parts, mut ancillary) =
        ([io::IoSliceMut::new(buffer)], RecvAncillaryBuffer::new(&mut space));
    let message = recvmsg(socket, &mut parts, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((message.bytes, descriptor))
}
