//! Other MPIs than Debian's, and mpi4py, which `cargo xtask accept mpi-others` installs.

use std::env;
use std::path::Path;

use trident_tests::skip;

use super::call_log::CallLog;
use super::{Fixture, ring, source_word};

/// The folder of one installation. Without it, skips the test.
macro_rules! require_installed {
    ($name:expr) => {
        match env::var("TRIDENT_MPI_OTHERS").map(|all| format!("{all}/{}", $name)) {
            Ok(folder) if Path::new(&folder).exists() => folder,
            _ => skip!("{} is not installed; `accept mpi-others` needs micromamba for it", $name),
        }
    };
}

/// This launcher and the next two start ranks on this machine alone. The number of ranks comes
/// next.
fn open_mpi_5(prefix: &str) -> String {
    format!(
        "{prefix}/bin/mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm \
         --mca osc sm -n"
    )
}

fn mpich_5(prefix: &str) -> String {
    format!("UCX_TLS=self,sm {prefix}/bin/mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -n")
}

fn intel_mpi(prefix: &str) -> String {
    format!(
        "I_MPI_ROOT={prefix} I_MPI_FABRICS=shm I_MPI_PIN=0 LD_LIBRARY_PATH={prefix}/lib \
         {prefix}/bin/mpiexec.hydra -launcher fork -hosts 127.0.0.1 -iface lo -n"
    )
}

/// Builds `traffic` with the compiler `build`, checks that it is linked to `file`, and checks its
/// calls.
#[track_caller]
fn has_every_call_right(build: &str, launcher: &str, file: &str, library: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.build(build, "traffic.c", "-o traffic");
    let script = format!("{launcher} 1 ldd traffic | grep -F {file}; {launcher} 4 ./traffic");
    let job = fixture.measure("", &script);
    CallLog::read(&fixture).assert_same(job.mpi());
    assert_eq!(job.mpi().library.as_deref(), Some(library));
    fixture
}

/// mpi4py has weak references to newer functions, so it must find MPI 4 exactly when `has_mpi_4`.
#[track_caller]
fn counts_mpi4py(launcher: &str, python: &str, library: &str, has_mpi_4: bool) {
    let script = format!("{launcher} 3 {python} {}", source_word("ring.py"));
    let (job, ended) = Fixture::new().attempt("", &script);
    assert_eq!(ended.expect_status(0).stdout, if has_mpi_4 { "yes\n" } else { "no\n" });
    let mpi = job.mpi();
    mpi.assert_whole(3);
    assert_eq!((mpi.matrix(), mpi.library.as_deref()), (ring(3, 20), Some(library)));
    for rank in &mpi.ranks {
        let sum = rank.operation("MPI_Allreduce");
        assert_eq!((rank.calls("MPI_Sendrecv"), sum.calls, sum.bytes), (20, 1, 400));
    }
}

#[test]
#[ignore = "needs other MPIs"]
fn every_call_is_right_with_open_mpi_5_from_c_and_fortran() {
    let prefix = require_installed!("openmpi");
    let (launcher, file) = (open_mpi_5(&prefix), format!("{prefix}/lib/libmpi.so"));
    let compiler = format!("OMPI_CC=gcc {prefix}/bin/mpicc -O2");
    let fixture = has_every_call_right(&compiler, &launcher, &file, "Open MPI");
    for flags in ["", "-DF08"] {
        let compiler = format!("OMPI_FC=gfortran {prefix}/bin/mpifort -w {flags}");
        fixture.build(&compiler, "traffic.F90", "-o twin");
        let job = fixture.measure("", &format!("{launcher} 4 ./twin"));
        CallLog::read(&fixture).assert_same(job.mpi());
    }
}

#[test]
#[ignore = "needs other MPIs"]
fn every_call_is_right_with_mpich_5() {
    let prefix = require_installed!("mpich");
    let compiler = format!("MPICH_CC=gcc {prefix}/bin/mpicc -O2 -Wl,-rpath,{prefix}/lib");
    let file = format!("{prefix}/lib/libmpi.so");
    has_every_call_right(&compiler, &mpich_5(&prefix), &file, "MPICH");
}

#[test]
#[ignore = "needs other MPIs"]
fn every_call_is_right_through_the_standard_abi() {
    let prefix = require_installed!("mpich");
    let compiler = format!("MPICH_CC=gcc {prefix}/bin/mpicc_abi -O2 -Wl,-rpath,{prefix}/lib");
    has_every_call_right(&compiler, &mpich_5(&prefix), "libmpi_abi.so", "MPI ABI");
}

/// Intel's package has no header, but MPICH's header describes the same interface.
#[test]
#[ignore = "needs other MPIs"]
fn every_call_is_right_with_intel_mpi() {
    let prefix = require_installed!("intel");
    let file = format!("{prefix}/lib/libmpi.so.12");
    let compiler =
        format!("gcc -O2 $(mpicc.mpich -show | grep -o -- '-I[^ ]*') -Wl,--no-as-needed {file}");
    has_every_call_right(&compiler, &intel_mpi(&prefix), &file, "MPICH");
}

#[test]
#[ignore = "needs other MPIs"]
fn mpi4py_is_counted_with_open_mpi_5() {
    let prefix = require_installed!("openmpi");
    counts_mpi4py(&open_mpi_5(&prefix), &format!("{prefix}/bin/python"), "Open MPI", true);
}

#[test]
#[ignore = "needs other MPIs"]
fn mpi4py_is_counted_with_mpich_5() {
    let prefix = require_installed!("mpich");
    counts_mpi4py(&mpich_5(&prefix), &format!("{prefix}/bin/python"), "MPICH", true);
}

#[test]
#[ignore = "needs other MPIs"]
fn mpi4pys_wheel_is_counted_with_debians_libraries() {
    let prefix = require_installed!("wheel");
    let python = format!("{prefix}/bin/python");
    counts_mpi4py("MPI4PY_LIBMPI=libmpi.so.40 ./launch openmpi shm", &python, "Open MPI", false);
    // The wheel looks for MPICH under a name that Debian does not give it.
    let launcher = "ln -s /usr/lib/*/libmpich.so.12 libmpi.so.12
        LD_LIBRARY_PATH=$PWD MPI4PY_LIBMPI=libmpi.so.12 ./launch mpich shm";
    counts_mpi4py(launcher, &python, "MPICH", true);
}
