//! Tells the frames of parallel runtimes and system libraries from a program's own. Function names
//! are checked as well as modules, since a program may be linked statically.

use serde::Serialize;

use crate::analysis::libraries::{self, OPENMP_NAMES, begins};
use crate::model::profile::{Frame, FrameKind};

/// A runtime in which a thread waits for other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    OpenMp,
    Mpi,
    Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Runtime(Runtime),
    /// The root of any thread but a process's first.
    ThreadStart,
    /// A library, the kernel or a line, whose time is charged to the place above it.
    Support,
    Own,
}

const OPENMP_MODULES: &[&str] = &[libraries::OPENMP_MODULES, "libnvomp"];
const MPI_MODULES: &[&str] = &[libraries::MPI_BASE_MODULES, "libmpi"];
const MPI_NAMES: &str = "MPI_ PMPI_ pmpi_";
/// Functions that wait, without the underscores that the C library puts before their names.
const WAITS: &str = "pthread_join pthread_clockjoin pthread_cond_ pthread_barrier_wait \
                     pthread_mutex_lock pthread_rwlock_ pthread_spin_lock lll_lock_wait \
                     futex_abstimed_wait sem_wait wait4 waitpid";
const THREAD_STARTS: [&str; 4] = ["clone", "clone3", "thread_start", "start_thread"];
const SYSTEM_MODULES: &[&str] = &[
    libraries::LIBC_MODULES,
    libraries::LANGUAGE_MODULES,
    "libc- libm- ld-",
    trident_mpi::WRAPPER_FILE,
];

impl Role {
    pub fn of(frame: &Frame) -> Self {
        let (name, module) = (&*frame.name, &*frame.module);
        let plain = name.trim_start_matches("__GI_").trim_start_matches('_');
        if matches!(frame.kind, FrameKind::Kernel | FrameKind::Line) {
            Self::Support
        } else if begins(module, OPENMP_MODULES) || begins(name, &[OPENMP_NAMES]) {
            Self::Runtime(Runtime::OpenMp)
        } else if begins(module, MPI_MODULES) || begins(name, &[MPI_NAMES]) {
            Self::Runtime(Runtime::Mpi)
        } else if begins(plain, &[WAITS]) {
            Self::Runtime(Runtime::Threads)
        } else if begins(module, SYSTEM_MODULES) {
            if THREAD_STARTS.contains(&plain) { Self::ThreadStart } else { Self::Support }
        } else if name == "start_thread" {
            Self::ThreadStart
        } else {
            Self::Own
        }
    }
}

/// Whether a compiler made this function of a parallel region's body.
pub fn is_outlined(frame: &Frame) -> bool {
    ["._omp_fn.", ".omp_outlined"].iter().any(|part| frame.name.contains(part))
}

/// Whether the frame is the program's entry, with all of the program beneath it.
pub fn is_main(frame: &Frame) -> bool {
    matches!(&*frame.name, "_start" | "main" | "MAIN__")
}
