//! How each system call blocks, by its number on this architecture and on its 32-bit one.

use libc::c_long;
use trident_ebpf::call;

type Kinds = &'static [(u8, &'static [c_long])];

#[cfg(target_arch = "x86_64")]
const NATIVE: Kinds = &[
    (call::POLL, &[libc::SYS_poll]),
    (call::SELECT, &[libc::SYS_select]),
    (call::EPOLL, &[libc::SYS_epoll_wait]),
    (call::SENDFILE, &[libc::SYS_sendfile]),
    (call::FILE, &[libc::SYS_sync_file_range, libc::SYS_fadvise64]),
    (call::PAGES, &[libc::SYS_dup2]),
    (call::REAP, &[333]), // io_pgetevents
];
#[cfg(target_arch = "aarch64")]
const NATIVE: Kinds = &[
    (call::SENDFILE, &[71]),
    (call::FILE, &[84, 223]), // sync_file_range, fadvise64
    (call::REAP, &[292]),     // io_pgetevents
];

/// `accept` is missing on purpose: a server with no client is idle, not held up by the network.
#[rustfmt::skip]
const SHARED: Kinds = &[
    (call::FILE, &[
        libc::SYS_read, libc::SYS_readv, libc::SYS_pread64, libc::SYS_preadv, libc::SYS_preadv2,
        libc::SYS_write, libc::SYS_writev, libc::SYS_pwrite64, libc::SYS_pwritev, libc::SYS_pwritev2,
        libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_recvmmsg, libc::SYS_connect,
        libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg,
        libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_syncfs, libc::SYS_fallocate, libc::SYS_ftruncate,
        libc::SYS_getdents64, libc::SYS_fstat, libc::SYS_fstatfs, libc::SYS_lseek, libc::SYS_readahead,
    ]),
    (call::SPLICE, &[libc::SYS_splice, libc::SYS_copy_file_range]),
    (call::PAGES, &[
        libc::SYS_close, libc::SYS_dup3, libc::SYS_exit_group, libc::SYS_execve,
        libc::SYS_mmap, libc::SYS_munmap, libc::SYS_msync, libc::SYS_madvise, libc::SYS_mlock, libc::SYS_mlockall,
    ]),
    (call::FUTEX, &[libc::SYS_futex]),
    (call::LOCK, &[libc::SYS_flock, libc::SYS_fcntl, libc::SYS_semop, libc::SYS_semtimedop]),
    (call::POLL, &[libc::SYS_ppoll]),
    (call::SELECT, &[libc::SYS_pselect6]),
    (call::EPOLL, &[libc::SYS_epoll_pwait]),
    (call::REAP, &[libc::SYS_io_getevents, libc::SYS_io_submit]),
];

/// From 424 on, a call has the same number on every architecture.
const NEWER: Kinds = &[
    (call::REAP, &[426]),         // io_uring_enter
    (call::EPOLL, &[441]),        // epoll_pwait2
    (call::FUTEXES, &[449, 455]), // futex_waitv, futex_wait
];

/// The same calls on i386, from `syscall_32.tbl`, where they differ from 32-bit Arm's.
#[cfg(target_arch = "x86_64")]
const COMPAT: Kinds = &[
    (
        call::FILE,
        &[220, 225, 250, 272, 314, 324, 333, 334, 337, 344, 345, 362, 369, 370, 371, 372, 378, 379],
    ),
    (call::SPLICE, &[313, 377]),
    (call::PAGES, &[219, 252, 330]),
    (call::LOCK, &[221]),
    (call::POLL, &[309]),
    (call::SELECT, &[308]),
    (call::EPOLL, &[256, 319]),
    (call::REAP, &[247, 248, 385]),
    (call::SOCKETCALL, &[102]),
    (call::IPC, &[117]),
];
/// From `arch/arm/tools/syscall.tbl`.
#[cfg(target_arch = "aarch64")]
const COMPAT: Kinds = &[
    (
        call::FILE,
        &[
            217, 225, 270, 283, 289, 290, 291, 292, 296, 297, 341, 352, 361, 362, 365, 373, 374,
            392, 393,
        ],
    ),
    (call::SPLICE, &[340, 391]),
    (call::PAGES, &[220, 248, 358]),
    (call::LOCK, &[221, 298, 312]),
    (call::POLL, &[336]),
    (call::SELECT, &[335]),
    (call::EPOLL, &[252, 346]),
    (call::REAP, &[245, 246, 399]),
];
/// On i386 and 32-bit Arm, the oldest calls and those for 64-bit times have the same numbers.
const SHARED_COMPAT: Kinds = &[
    (call::FILE, &[3, 4, 19, 93, 100, 108, 118, 140, 141, 145, 146, 148, 180, 181, 194, 197, 417]),
    (call::SENDFILE, &[187, 239]),
    (call::PAGES, &[6, 11, 63, 91, 144, 150, 152, 192]),
    (call::FUTEX, &[240, 422]),
    (call::LOCK, &[55, 143, 420]),
    (call::POLL, &[168, 414]),
    (call::SELECT, &[142, 413]),
    (call::REAP, &[416]),
];

pub fn tables() -> call::Tables {
    [[SHARED, NATIVE, NEWER], [SHARED_COMPAT, COMPAT, NEWER]].map(|lists| {
        let mut table = [call::OTHER; call::NUMBERS];
        for (number, entry) in (0..).zip(&mut table) {
            let found = lists.into_iter().flatten().find(|(_, numbers)| numbers.contains(&number));
            *entry = found.map_or(call::OTHER, |(kind, _)| *kind);
        }
        table
    })
}
