//! Prefixes of the modules and functions of system libraries. Each list is separated by spaces.
//!
//! Both `paths` and `scaling` use these lists, and each adds a few prefixes of its own.

pub const LIBC_MODULES: &str = "libc.so libm.so libmvec libpthread [vdso] linux-vdso";
pub const LANGUAGE_MODULES: &str = "libstdc++ libc++ libgcc_s libgfortran";
pub const OPENMP_MODULES: &str = "libgomp libomp libiomp";
pub const OPENMP_NAMES: &str = "GOMP_ gomp_ __kmp";
/// The libraries that MPI implementations are built on.
pub const MPI_BASE_MODULES: &str = "libopen-pal libpmix";

pub fn begins(text: &str, lists: &[&str]) -> bool {
    lists.iter().flat_map(|list| list.split(' ')).any(|start| text.starts_with(start))
}
