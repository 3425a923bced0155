//! Launched programs that use MPI, or the loader, in rare but correct ways.

use trident_tests::{Collector, Process, mpi::Mpi, require_root};

use super::{Bench, LIBRARIES, ring, source_word};

/// Checks that the script prints the same with and without a collector, and then runs `check`.
#[track_caller]
fn as_unwatched(bench: &Bench, script: &str, check: impl FnOnce(&Mpi)) {
    let unwatched = bench.run(script).stdout;
    let (job, ended) = bench.attempt("", script);
    assert_eq!(ended.expect_status(0).stdout, unwatched, "{script}");
    check(job.mpi());
}

fn with_corners(library: &str) -> Bench {
    let bench = Bench::new();
    bench.build(&format!("mpicc.{library} -O2"), "harm/corners.c", "-o corners");
    bench
}

#[test]
fn a_communicator_may_be_freed_while_another_thread_receives_on_it() {
    for library in LIBRARIES {
        as_unwatched(
            &with_corners(library),
            &format!("./launch {library} shm 2 ./corners freed | tr -d '\\n'"),
            |mpi| {
                let peer = &mpi.ranks[0].operation("MPI_Recv").peers[0];
                assert_eq!((peer.rank, peer.messages, peer.bytes), (Some(1), 1, 4));
            },
        );
    }
}

#[test]
fn restarted_requests_unseen_jumps_and_small_stacks_change_nothing() {
    let bench = with_corners("openmpi");
    let script = |what: &str| format!("./launch openmpi shm 1 ./corners {what}");
    as_unwatched(&bench, &script("restart"), |mpi| {
        assert_eq!(mpi.matrix(), [((0, Some(0)), (10, 10_000_000))].into());
    });
    for what in ["jump", "fiber"] {
        as_unwatched(&bench, &script(what), |mpi| {
            assert_eq!(["MPI_Send", "MPI_Barrier"].map(|name| mpi.ranks[0].calls(name)), [1, 100]);
        });
    }
    let crowded = format!("env $(seq -f V%g=1 300) {}", script("spawn"));
    as_unwatched(&bench, &crowded, |mpi| mpi.assert_whole(1));
}

#[test]
fn each_library_keeps_its_own_mpi_or_none() {
    let (bench, source) = (Bench::new(), source_word("harm/plugins.c"));
    bench.run(&format!(
        "gcc {source} -o plugins; as() {{ $2 -shared -fPIC {source} $3 -o $1.so; }}
         as stub gcc -DSTUB; as asks gcc -DASKS; as mpich mpicc.mpich -DREAL
         as openmpi mpicc.openmpi -DREAL; as early mpicc.mpich '-DREAL -DEARLY'
         gcc {source} -Wl,--no-as-needed $PWD/early.so -o early"
    ));
    for (launcher, command, counted) in [
        ("mpich", "plugins ./asks.so ./asks.so", None),
        ("mpich", "plugins ./stub.so ./mpich.so ./stub.so", Some("MPICH")),
        ("mpich", "plugins ./mpich.so ./stub.so", Some("MPICH")),
        ("openmpi", "plugins ./mpich.so ./openmpi.so", Some("MPICH")),
        ("openmpi", "plugins -./mpich.so -./mpich.so", Some("MPICH")),
        ("mpich", "early", Some("MPICH")),
    ] {
        let script = format!("UCX_TLS=self ./launch {launcher} shm 1 ./{command}");
        as_unwatched(&bench, &script, |mpi| {
            let barriers: u64 = mpi.ranks.iter().map(|rank| rank.calls("MPI_Barrier")).sum();
            assert_eq!(
                (mpi.library.as_deref(), barriers),
                (counted, counted.is_some().into()),
                "{command}"
            );
        });
    }
}

#[test]
fn a_limit_on_files_is_named_as_the_reason() {
    let bench = Bench::with("mpich", "steps");
    as_unwatched(&bench, "ulimit -f 20000; UCX_TLS=self ./steps init ring=3", |mpi| {
        assert!(mpi.note("mpi_unavailable").contains("ulimit -f"));
    });
}

#[test]
fn a_command_with_the_sites_wrapper_too_counts_once_for_each_collector() {
    require_root!();
    let bench = Bench::with("mpich", "steps");
    let site = Process::run(&mut bench.trident("mpi-wrapper site")).expect_status(0).stdout;
    let collector = Collector::watch(bench.cgroup(), "--mpi");
    let script = format!("LD_PRELOAD='{}' ./launch mpich shm 2 ./steps init ring=10", site.trim());
    assert_eq!(bench.measure("", &script).mpi().matrix(), ring(2, 10));
    assert_eq!(collector.stop().job().mpi().matrix(), ring(2, 10));
}
