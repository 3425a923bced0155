//! Launched programs that use MPI, or the loader, in rare but correct ways.

use trident_tests::mpi::Mpi;
use trident_tests::{Collector, require_root, succeed};

use super::{Fixture, LIBRARIES, ring, source_word};

/// Checks that the script prints the same with and without a collector, and then runs `check`.
#[track_caller]
fn as_unwatched(fixture: &Fixture, script: &str, check: impl FnOnce(&Mpi)) {
    let unwatched = fixture.run_unwatched(script).stdout;
    let (job, ended) = fixture.attempt("", script);
    assert_eq!(ended.expect_status(0).stdout, unwatched, "{script}");
    check(job.mpi());
}

fn with_corners(library: &str) -> Fixture {
    let fixture = Fixture::new();
    fixture.build(&format!("mpicc.{library} -O2"), "harm/corners.c", "-o corners");
    fixture
}

#[test]
fn a_communicator_may_be_freed_while_another_thread_receives_on_it() {
    for library in LIBRARIES {
        let script = format!("./launch {library} shm 2 ./corners freed | tr -d '\\n'");
        as_unwatched(&with_corners(library), &script, |mpi| {
            let peer = &mpi.ranks[0].operation("MPI_Recv").peers[0];
            assert_eq!((peer.rank, peer.messages, peer.bytes), (Some(1), 1, 4));
        });
    }
}

#[test]
fn restarted_requests_unseen_jumps_and_small_stacks_change_nothing() {
    let fixture = with_corners("openmpi");
    let script = |what: &str| format!("./launch openmpi shm 1 ./corners {what}");
    as_unwatched(&fixture, &script("restart"), |mpi| {
        assert_eq!(mpi.matrix(), [((0, Some(0)), (10, 10_000_000))].into());
    });
    for what in ["jump", "fiber"] {
        as_unwatched(&fixture, &script(what), |mpi| {
            assert_eq!(["MPI_Send", "MPI_Barrier"].map(|name| mpi.ranks[0].calls(name)), [1, 100]);
        });
    }
    let crowded = format!("env $(seq -f V%g=1 300) {}", script("spawn"));
    as_unwatched(&fixture, &crowded, |mpi| mpi.assert_whole(1));
}

#[test]
#[ignore = "slow"]
fn each_library_keeps_its_own_mpi_or_none() {
    let (fixture, source) = (Fixture::new(), source_word("harm/plugins.c"));
    fixture.run_unwatched(&format!(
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
        as_unwatched(&fixture, &script, |mpi| {
            let barriers: u64 = mpi.ranks.iter().map(|rank| rank.calls("MPI_Barrier")).sum();
            let expected = (counted, counted.is_some().into());
            assert_eq!((mpi.library.as_deref(), barriers), expected, "{command}");
        });
    }
}

#[test]
fn a_limit_on_files_is_named_as_the_reason() {
    let fixture = Fixture::with("mpich", "steps");
    as_unwatched(&fixture, "ulimit -f 20000; UCX_TLS=self ./steps init ring=3", |mpi| {
        assert!(mpi.note("mpi_unavailable").contains("ulimit -f"));
    });
}

#[test]
fn a_command_with_the_sites_wrapper_too_counts_once_for_each_collector() {
    require_root!();
    let fixture = Fixture::with("mpich", "steps");
    let site = succeed(&mut fixture.trident("mpi-wrapper site"));
    let collector = Collector::watch(fixture.cgroup(), "--mpi");
    let script = format!("LD_PRELOAD='{}' ./launch mpich shm 2 ./steps init ring=10", site.trim());
    assert_eq!(fixture.measure("", &script).mpi().matrix(), ring(2, 10));
    assert_eq!(collector.stop().job().mpi().matrix(), ring(2, 10));
}
