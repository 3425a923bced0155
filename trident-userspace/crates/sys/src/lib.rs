//! The system calls that no crate offers safely. All of userspace's `unsafe` is here.

#![expect(unsafe_code, reason = "raw system calls and memory shared with the kernel")]

mod bpf;
mod descriptors;
mod known_code;
pub mod signal;

use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use rustix::mm;
use rustix::time::{ClockId, Timespec, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub use self::bpf::*;
pub use self::descriptors::*;
pub use self::known_code::*;

/// Makes the child call `prepare` between fork and exec. `prepare` may only make system calls,
/// because another thread could have held the allocator's lock at the fork.
pub fn before_exec(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: the caller keeps to the rule above.
    unsafe { command.pre_exec(prepare) };
}

/// Makes the threads and processes that this thread starts begin at no more than normal priority.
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

/// Gives this thread priority over the jobs, if permitted. New threads do not inherit it.
pub fn raise_priority() {
    let _ = keep_priority_from_children()
        .and_then(|()| Ok(rustix::process::setpriority_process(None, -20)?));
}

/// Lets tokio wait until `descriptor` is readable.
pub fn awaitable(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns a duplicate of the descriptor, which therefore stays open.
    Ok(unsafe {
        AsyncFd::register_with_interest(descriptor.try_clone_to_owned()?, Interest::READABLE)
    }?)
}

/// Sets a sampling event's period. This interrupts the event's CPU, and restarts the period.
pub fn set_period(event: &impl AsRawFd, period: u64) -> io::Result<()> {
    const PERF_EVENT_IOC_PERIOD: libc::Ioctl = 0x4008_2404;
    // SAFETY: the kernel reads eight bytes, which outlive the call.
    let result =
        unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const period) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether two threads share an address space.
pub fn have_same_memory(tid: u32, other: u32) -> io::Result<bool> {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: the call takes no pointers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, tid, other, KCMP_VM, 0_usize, 0_usize) };
    if order < 0 { Err(io::Error::last_os_error()) } else { Ok(order == 0) }
}

/// Borrows the descriptor of a type that implements `AsRawFd` but not `AsFd`.
pub fn descriptor(open: &impl AsRawFd) -> BorrowedFd<'_> {
    // SAFETY: the descriptor stays open as long as its owner is borrowed.
    unsafe { BorrowedFd::borrow_raw(open.as_raw_fd()) }
}

/// The monotonic clock of the kernel programs and perf records, which ignore time namespaces.
pub fn monotonic() -> Duration {
    static OFFSET: LazyLock<Timespec> = LazyLock::new(|| namespace_offset().unwrap_or_default());
    (clock_gettime(ClockId::Monotonic) - *OFFSET).try_into().unwrap_or_default()
}

/// How far our time namespace has moved the monotonic clock.
fn namespace_offset() -> Option<Timespec> {
    // `timens_offsets` describes the namespace of a process's children. On older kernels an exec
    // does not enter that namespace, so ours may be the one that our parent's file describes.
    let [current, for_children] = ["time", "time_for_children"]
        .map(|name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok());
    let process = if current == for_children { "self".to_owned() } else { parent_id().to_string() };
    let text = std::fs::read_to_string(format!("/proc/{process}/timens_offsets")).ok()?;
    let mut numbers =
        text.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    Some(Timespec { tv_sec: numbers.next()?.parse().ok()?, tv_nsec: numbers.next()?.parse().ok()? })
}

/// Gives this thread a mount namespace of its own.
pub fn unshare_mounts() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table would be unsound.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }?)
}

/// The clock in which procfs gives a process's start time.
pub fn since_boot_ns() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned()
}

/// The CPU time of this thread.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Makes malloc use `mmap` for large blocks, so that they grow without a copy and return to the
/// kernel when freed. By default, glibc raises its threshold once such a block has been freed.
pub fn map_large_blocks() {
    // SAFETY: the function has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Gives the pages of freed memory back to the kernel.
pub fn trim_heap() {
    // SAFETY: the function has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A type that stays valid if the kernel writes any value to it at any time.
pub trait Cell: Sync {}
impl Cell for AtomicU8 {}
impl Cell for AtomicU64 {}

/// The first cells of an array map, mapped into our memory.
pub struct Shared<T: Cell>(NonNull<[T]>);

impl<T: Cell> Shared<T> {
    pub fn map(map: BorrowedFd<'_>, cells: usize) -> io::Result<Self> {
        let cells = cells.max(1);
        let (bytes, flags) = (cells * size_of::<T>(), mm::MapFlags::SHARED);
        let protection = mm::ProtFlags::READ | mm::ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and refuses more than the map holds.
        let start = unsafe { mm::mmap(ptr::null_mut(), bytes, protection, flags, map, 0)? };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, cells)))
    }
}

// SAFETY: `Shared` is a slice of atomics.
unsafe impl<T: Cell> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Cell> Sync for Shared<T> {}

impl<T: Cell> Deref for Shared<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is mapped until `drop`, and a `Cell` tolerates the kernel's writes.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Cell> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives `self`. The call fails only for a range that is not mapped.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len() * size_of::<T>()) };
    }
}

/// Makes a struct that is shared with the kernel programs usable in aya's maps.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise the same: no padding, and no invalid bit pattern.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// Maps a whole file for reading. Use this only in the child that parses binaries: if the file is
/// changed or truncated meanwhile, the process may compute nonsense or get `SIGBUS`.
pub fn map_file(file: &std::fs::File) -> io::Result<bytes::Bytes> {
    let length = usize::try_from(rustix::fs::fstat(file)?.st_size).map_err(io::Error::other)?;
    // SAFETY: this cannot be made sound, so the caller is confined and its replies are validated.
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

/// Installs a seccomp filter that makes all other system calls of this thread fail with `EPERM`.
pub fn allow_only(calls: &[libc::c_long]) -> io::Result<()> {
    // `AUDIT_ARCH_*`, checked because other instruction sets number their calls differently.
    const ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
    // Classic BPF: load a word of `seccomp_data`, jump if equal, return.
    let load = |k| libc::sock_filter { code: 0x20, jt: 0, jf: 0, k };
    let skip = |k, jt, jf| libc::sock_filter { code: 0x15, jt, jf, k };
    let ret = |k| libc::sock_filter { code: 0x06, jt: 0, jf: 0, k };
    let deny = ret(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
    let mut filter = vec![load(4), skip(ARCH, 1, 0), deny, load(0)];
    for call in calls {
        let call = u32::try_from(*call).map_err(io::Error::other)?;
        filter.extend([skip(call, 0, 1), ret(libc::SECCOMP_RET_ALLOW)]);
    }
    filter.push(deny);
    let len = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program. systemd's filter allows `prctl`, but not `seccomp`.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
