//! Classifies frames by whose code they are. Every wait ends in the kernel's `schedule`, so the
//! useful place of a wait is the last frame that the job's author wrote.

use serde::Serialize;

use crate::analysis::libraries::{self, begins};
use crate::model::profile::{Frame, FrameKind};

/// The variants are ordered from the least to the most informative for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Mark,
    Kernel,
    Libc,
    /// The runtime of a language, of OpenMP or of MPI.
    Runtime,
    Own,
}

const LIBC_MODULES: &[&str] = &[
    libraries::LIBC_MODULES,
    "libc-2. libm-2. librt.so librt-2. libdl.so libdl-2. ld-linux ld-2. ld-musl",
];
const RUNTIME_MODULES: &[&str] = &[
    libraries::LANGUAGE_MODULES,
    libraries::OPENMP_MODULES,
    libraries::MPI_BASE_MODULES,
    "libmpi.so libmpi_ libmpich libmpifort libopen-rte mca_ libucp libucs libuct libfabric",
    trident_mpi::WRAPPER_FILE,
    "libifcore libtbb libaio liburing libstd-",
];
/// Function names identify library code that was linked statically, or inlined.
const LIBC_NAMES: &[&str] =
    &["pthread_ __pthread ___pthread __futex __lll_ __libc_ __GI_ __syscall_"];
const RUNTIME_NAMES: &[&str] =
    &[libraries::OPENMP_NAMES, "std:: <std:: __gnu_cxx:: __gthread _gfortran_"];
const RUNTIME_FILES: [&str; 4] = ["/include/c++/", "/rustc/", "/rustlib/", "-linux-gnu/bits/"];

impl Origin {
    pub fn of(frame: &Frame) -> Self {
        let Frame { name, file, module, .. } = frame;
        match frame.kind {
            FrameKind::Mark => Self::Mark,
            FrameKind::Kernel => Self::Kernel,
            _ if begins(module, LIBC_MODULES) || begins(name, LIBC_NAMES) => Self::Libc,
            _ if &**name == "_start" => Self::Libc,
            _ if begins(module, RUNTIME_MODULES) || begins(name, RUNTIME_NAMES) => Self::Runtime,
            _ if RUNTIME_FILES.iter().any(|part| file.contains(part)) => Self::Runtime,
            _ => Self::Own,
        }
    }
}

/// What a blocked thread waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    Disk,
    Remote,
    Lock,
    /// A wait for another thread to end, which the kernel also implements with a futex.
    Join,
}

/// Parts of the names of the kernel's functions.
const WAITS: [(Wait, &str); 3] = [
    (Wait::Disk, "io_schedule submit_bio_wait balance_dirty_pages jbd2_ xlog_ io_getevents"),
    (
        Wait::Remote,
        "nfs rpc_wait ptlrpc ceph_ fuse_ sock_recvmsg sock_read_iter sock_sendmsg sock_write_iter \
         sk_wait sk_stream_wait inet_wait ep_poll do_select do_sys_poll",
    ),
    (Wait::Lock, "futex locks_lock fcntl_setlk semtimedop"),
];

impl Wait {
    pub(super) const EACH: [Self; 4] = [Self::Disk, Self::Remote, Self::Lock, Self::Join];

    /// The kind of wait that a frame implies. Of several in one stack, the outermost wins.
    pub fn of(frame: &Frame) -> Option<Self> {
        let has = |parts: &str| parts.split(' ').any(|part| frame.name.contains(part));
        if frame.kind != FrameKind::Kernel {
            return has("pthread_join pthread_clockjoin thread::join").then_some(Self::Join);
        }
        WAITS.iter().find(|(_, parts)| has(parts)).map(|(wait, _)| *wait)
    }
}
