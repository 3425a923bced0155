//! How the modules and functions of system libraries begin, each list separated by spaces.
//!
//! These are the ones on which call paths and scaling agree. Each adds a few for its own question.

pub const LIBC_MODULES: &str = "libc.so libm.so libmvec libpthread [vdso] linux-vdso";
pub const LANGUAGE_MODULES: &str = "libstdc++ libc++ libgcc_s libgfortran";
pub const OPENMP_MODULES: &str = "libgomp libomp libiomp";
pub const OPENMP_NAMES: &str = "GOMP_ gomp_ __kmp";
/// What MPI libraries are built on.
pub const MPI_BASE_MODULES: &str = "libopen-pal libpmix";

pub fn begins(text: &str, lists: &[&str]) -> bool {
    lists.iter().flat_map(|list| list.split(' ')).any(|start| text.starts_with(start))
}
