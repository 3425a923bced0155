//! How each system call blocks, by its number on this architecture.

use libc::c_long;
use trident_ebpf::call;

#[cfg(target_arch = "x86_64")]
const OWN: &[(u8, &[c_long])] = &[
    (call::POLL, &[libc::SYS_poll]),
    (call::SELECT, &[libc::SYS_select]),
    (call::EPOLL, &[libc::SYS_epoll_wait]),
    (call::FILE, &[libc::SYS_sendfile]),
    (call::REAP, &[333]), // io_pgetevents
];
#[cfg(target_arch = "aarch64")]
const OWN: &[(u8, &[c_long])] = &[
    (call::FILE, &[71]),  // sendfile
    (call::REAP, &[292]), // io_pgetevents
];

/// `accept` is missing on purpose: a server with no client is idle, not held up by the network.
#[rustfmt::skip]
const SHARED: &[(u8, &[c_long])] = &[
    (call::FILE, &[
        libc::SYS_read, libc::SYS_readv, libc::SYS_pread64, libc::SYS_preadv, libc::SYS_preadv2,
        libc::SYS_write, libc::SYS_writev, libc::SYS_pwrite64, libc::SYS_pwritev, libc::SYS_pwritev2,
        libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_recvmmsg, libc::SYS_connect,
        libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg, libc::SYS_splice, libc::SYS_copy_file_range,
        libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_syncfs, libc::SYS_fallocate, libc::SYS_ftruncate,
        libc::SYS_getdents64, libc::SYS_fstat, libc::SYS_lseek, libc::SYS_readahead,
    ]),
    (call::FUTEX, &[libc::SYS_futex]),
    (call::LOCK, &[libc::SYS_flock, libc::SYS_fcntl, libc::SYS_semop, libc::SYS_semtimedop]),
    (call::POLL, &[libc::SYS_ppoll]),
    (call::SELECT, &[libc::SYS_pselect6]),
    (call::EPOLL, &[libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2]),
    (call::REAP, &[libc::SYS_io_getevents, libc::SYS_io_submit, libc::SYS_io_uring_enter]),
];

pub fn table() -> [u8; call::NUMBERS] {
    let kind =
        |number: c_long| SHARED.iter().chain(OWN).find(|(_, numbers)| numbers.contains(&number));
    let mut table = [call::OTHER; call::NUMBERS];
    for (number, entry) in (0..).zip(&mut table) {
        *entry = kind(number).map_or(call::OTHER, |(kind, _)| *kind);
    }
    table
}
