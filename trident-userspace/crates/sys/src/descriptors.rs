//! The descriptors that this process was started with, or is sent.

use std::{
    fs, io,
    os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

/// It runs before `main`, as by then Rust's runtime has opened `/dev/null` for good in their place.
#[used]
#[unsafe(link_section = ".init_array")]
static FILL_CLOSED: extern "C" fn() = fill_closed;

/// Keeps our files off the standard descriptors that are closed, and has an exec close those again.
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

/// All but the standard ones. Call it once, before any thread is started.
pub fn take_inherited() -> Vec<OwnedFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        entries.filter_map(|own| own.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: it only reads a flag. The listing's own is closed already, which is only an error.
    let survives_exec = |number| unsafe { libc::fcntl(number, libc::F_GETFD) == 0 };
    let inherited = open.into_iter().filter(|number| *number >= 3 && survives_exec(*number));
    // SAFETY: nothing owns them, as all that we open is closed by an exec.
    inherited.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect()
}

/// Closes all but the standard descriptors. Call before the process has opened any.
pub fn close_inherited() {
    // SAFETY: nothing owns them yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } != 0 {
        // An old libseccomp does not know that call, so the service's filter cannot allow it.
        drop(take_inherited());
    }
}

/// Reads from a Unix socket, with the first descriptor that was sent along. Any others are closed.
pub fn receive_descriptor(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
) -> io::Result<(usize, Option<OwnedFd>)> {
    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut parts, mut carried) =
        ([io::IoSliceMut::new(buffer)], RecvAncillaryBuffer::new(&mut space));
    let message = recvmsg(socket, &mut parts, &mut carried, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = carried.drain().find_map(|own| match own {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((message.bytes, descriptor))
}
