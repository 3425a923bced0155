//! The system calls that no crate offers safely. All of userspace's `unsafe` is here.

#![expect(unsafe_code, reason = "raw system calls and memory shared with the kernel")]

mod bpf;
mod descriptors;
pub mod signal;

use std::{
    arch::{asm, naked_asm},
    io,
    ops::Deref,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::process::{CommandExt, parent_id},
    },
    process::Command,
    ptr::{self, NonNull},
    sync::{
        LazyLock,
        atomic::{AtomicU8, AtomicU64},
    },
    time::Duration,
};

use rustix::{
    mm,
    time::{ClockId, Timespec, clock_gettime},
};
use tokio::io::{Interest, unix::AsyncFd};

pub use self::{bpf::*, descriptors::*};

/// Has the child call `prepare` between fork and exec. It may only make system calls: another
/// thread could have held the allocator's lock at the fork.
pub fn before_exec(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: see above.
    unsafe { command.pre_exec(prepare) };
}

/// Has the threads and processes that this thread starts begin at no more than normal priority.
pub fn keep_priority_from_children() -> io::Result<()> {
    let mut priority: libc::c_int = 0;
    // SAFETY: the kernel's `sched_param` is one integer, which outlives the calls.
    let result = unsafe {
        libc::syscall(libc::SYS_sched_getparam, 0, &raw mut priority);
        let policy = libc::syscall(libc::SYS_sched_getscheduler, 0);
        let policy = policy | libc::c_long::from(libc::SCHED_RESET_ON_FORK);
        libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Puts this thread, but none that it starts, ahead of the jobs, if we may.
pub fn raise_priority() {
    let _ = keep_priority_from_children()
        .and_then(|()| Ok(rustix::process::setpriority_process(None, -20)?));
}

/// Lets the runtime wait until there is something to read from `descriptor`.
pub fn awaitable(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it gets a descriptor of its own, which stays open as long as it does.
    Ok(unsafe {
        AsyncFd::register_with_interest(descriptor.try_clone_to_owned()?, Interest::READABLE)
    }?)
}

/// Has a sampling event overflow after so many of its events. It interrupts the event's CPU, and
/// forgets how much of the present period has passed.
pub fn set_period(event: &impl AsRawFd, period: u64) -> io::Result<()> {
    const PERF_EVENT_IOC_PERIOD: libc::Ioctl = 0x4008_2404;
    // SAFETY: the kernel reads eight bytes, which outlive the call.
    let result =
        unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const period) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether two threads have one address space.
pub fn have_same_memory(tid: u32, other: u32) -> io::Result<bool> {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: it takes only numbers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, tid, other, KCMP_VM, 0_usize, 0_usize) };
    if order < 0 { Err(io::Error::last_os_error()) } else { Ok(order == 0) }
}

/// For a crate's type that gives only the number.
pub fn descriptor(open: &impl AsRawFd) -> BorrowedFd<'_> {
    // SAFETY: it stays open as long as its owner is borrowed.
    unsafe { BorrowedFd::borrow_raw(open.as_raw_fd()) }
}

/// The time that the kernel programs and perf stamp their news with. They know no time namespace.
pub fn monotonic() -> Duration {
    static OFFSET: LazyLock<Timespec> = LazyLock::new(|| namespace_offset().unwrap_or_default());
    (clock_gettime(ClockId::Monotonic) - *OFFSET).try_into().unwrap_or_default()
}

/// How far our time namespace has moved the monotonic clock.
fn namespace_offset() -> Option<Timespec> {
    // The file describes the namespace of a process's children, which on older kernels an exec
    // does not enter.
    let [own, next] = ["time", "time_for_children"]
        .map(|name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok());
    let process = if own == next { "self".to_owned() } else { parent_id().to_string() };
    let text = std::fs::read_to_string(format!("/proc/{process}/timens_offsets")).ok()?;
    let mut numbers =
        text.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    Some(Timespec { tv_sec: numbers.next()?.parse().ok()?, tv_nsec: numbers.next()?.parse().ok()? })
}

/// Gives this thread a mount namespace of its own.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: it is unsharing the table of descriptors that would not be.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }?)
}

/// The clock by which procfs gives a process's start.
pub fn since_boot_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// The CPU time of this thread.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Has large blocks mapped on their own, so that they grow without a copy and go back to the kernel
/// when freed. Left alone, glibc stops doing so once one has been freed.
pub fn map_large_blocks() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Gives the pages of freed memory back to the kernel.
pub fn trim_heap() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Runs two instructions `turns` times, and at least once. Only assembly has a known length.
pub fn count_down(turns: u64) {
    let turns = turns.max(1);
    // SAFETY: it changes only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) turns => _, options(nomem, nostack));
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _, options(nomem, nostack));
    }
}

/// A function to put a probe on. It starts as a compiled one does.
#[unsafe(naked)]
pub extern "C" fn do_nothing() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!("stp x29, x30, [sp, #-16]!", "ldp x29, x30, [sp], #16", "ret");
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "pop rbp", "ret");
}

/// Branches `turns` times, and at least once, on a bit of a xorshift generator, whose new state it
/// returns. A compiler would replace the branch by a conditional move.
pub fn branch_at_random(mut state: u64, turns: u64) -> u64 {
    let turns = turns.max(1);
    // SAFETY: it changes only its own registers and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2: eor {x}, {x}, {x}, lsl #13", "eor {x}, {x}, {x}, lsr #7",
            "eor {x}, {x}, {x}, lsl #17",
            "tbz {x}, #63, 3f", "nop",
            "3: subs {n}, {n}, #1", "b.ne 2b",
            x = inout(reg) state, n = inout(reg) turns => _, options(nomem, nostack),
        );
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2: mov {t}, {x}", "shl {t}, 13", "xor {x}, {t}",
            "mov {t}, {x}", "shr {t}, 7", "xor {x}, {t}",
            "mov {t}, {x}", "shl {t}, 17", "xor {x}, {t}",
            "jns 3f", "nop",
            "3: dec {n}", "jnz 2b",
            x = inout(reg) state, n = inout(reg) turns => _, t = out(reg) _,
            options(nomem, nostack),
        );
    }
    state
}

/// A cell that the kernel may change at any time, to any value.
pub trait Cell: Sync {}
impl Cell for AtomicU8 {}
impl Cell for AtomicU64 {}

/// The first cells of an array map, mapped into our memory.
pub struct Shared<T: Cell>(NonNull<[T]>);

impl<T: Cell> Shared<T> {
    pub fn map(map: BorrowedFd<'_>, cells: usize) -> io::Result<Self> {
        let cells = cells.max(1);
        let protection = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and refuses more than the map holds.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                cells * size_of::<T>(),
                protection,
                mm::MapFlags::SHARED,
                map,
                0,
            )?
        };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, cells)))
    }
}

// SAFETY: it is a slice of atomics.
unsafe impl<T: Cell> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Cell> Sync for Shared<T> {}

impl<T: Cell> Deref for Shared<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it is mapped until dropped, and a `Cell` tolerates the kernel's writes.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Cell> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives `self`. It fails only for a range that is not mapped.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len() * size_of::<T>()) };
    }
}

/// A shared struct, as aya's maps want it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise the same: no padding, and no invalid bit pattern.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Maps a whole file for reading. Only for the child that parses binaries: if the file is changed
/// or cut short meanwhile, that may compute nonsense or die.
pub fn map_file(file: &std::fs::File) -> io::Result<bytes::Bytes> {
    let length = usize::try_from(rustix::fs::fstat(file)?.st_size).map_err(io::Error::other)?;
    // SAFETY: nothing can make it safe, so the caller is confined, and its answers are checked.
    Ok(bytes::Bytes::from_owner(unsafe { memmap2::MmapOptions::new().len(length).map(file) }?))
}

/// Bytes that gimli's readers can share.
#[derive(Clone, Debug)]
pub struct Stable(std::rc::Rc<bytes::Bytes>);

impl Stable {
    pub fn new(bytes: bytes::Bytes) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Stable {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the bytes stay where they are until the last clone is dropped.
unsafe impl gimli::StableDeref for Stable {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for Stable {}

/// Has all other system calls of this thread fail from now on.
pub fn allow_only(calls: &[libc::c_long]) -> io::Result<()> {
    // `AUDIT_ARCH_*`: another instruction set's calls have other numbers.
    const ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
    // Classic BPF: load a word of `seccomp_data`, jump if equal, return.
    let load = |k| libc::sock_filter { code: 0x20, jt: 0, jf: 0, k };
    let skip = |k, jt, jf| libc::sock_filter { code: 0x15, jt, jf, k };
    let answer = |k| libc::sock_filter { code: 0x06, jt: 0, jf: 0, k };
    let refuse = answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    let mut filter = vec![load(4), skip(ARCH, 1, 0), refuse, load(0)];
    for call in calls {
        let call = u32::try_from(*call).map_err(io::Error::other)?;
        filter.extend([skip(call, 0, 1), answer(libc::SECCOMP_RET_ALLOW)]);
    }
    filter.push(refuse);
    let len = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program. systemd's filter allows `prctl`, but not `seccomp`.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
