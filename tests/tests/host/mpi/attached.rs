//! Ranks without the wrapper, which have only probes at their calls' entries.

use std::time::{SystemTime, UNIX_EPOCH};

use trident_tests::{Collector, figure, require_root};

use super::call_log::CallLog;
use super::{Fixture, LIBRARIES, ring, wait_for_probes};

#[test]
fn attached_ranks_are_counted_from_a_stated_time() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        let launcher =
            fixture.start(&format!("./launch {library} shm 3 ./steps init ring=7 hold ring=30"));
        let pids = fixture.held(&launcher, 3);
        let before = SystemTime::now();
        let collector = fixture.attach("", &pids);
        let after = SystemTime::now();
        fixture.finish(launcher);

        let run = collector.stop();
        let mpi = run.job().mpi();
        let mut codes = mpi.codes();
        codes.sort_unstable();
        assert_eq!(codes, ["mpi_late", "mpi_probed"], "{library}: {:?}", mpi.notes);
        assert!(mpi.estimated && mpi.ranks.iter().all(|rank| rank.probed && rank.estimated));
        assert_eq!(mpi.application_instructions, None);
        assert_eq!(mpi.matrix(), ring(3, 30), "{library}");
        for (rank, pid) in mpi.ranks.iter().zip(pids) {
            let since = rank.since.as_ref().and_then(|time| humantime::parse_rfc3339(time).ok());
            assert!((before..after).contains(&since.unwrap_or(UNIX_EPOCH)), "{:?}", rank.since);
            assert_eq!((rank.pid, &*rank.fate), (pid, "finalized"));
        }
    }
}

#[test]
fn ranks_that_start_later_are_found_even_if_forked_after_mpi_was_loaded() {
    require_root!();
    let fixture = Fixture::with("mpich", "steps");
    let collector = Collector::watch(fixture.cgroup(), "--mpi -I 100ms");
    let launcher = fixture.start(
        "./launch mpich shm 1 ./steps init hold ring=20 : -n 1 ./steps fork init hold ring=20",
    );
    wait_for_probes(&collector, &fixture.held(&launcher, 2));
    fixture.finish(launcher);
    assert_eq!(collector.stop().job().mpi().matrix(), ring(2, 20));
}

#[test]
fn attached_ranks_calls_are_exact_and_each_size_and_peer_is_right_or_unknown() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let script = format!("HOLD=1 ./launch {library} shm 4 ./traffic");
        let job = fixture.measure_attached("-o run.trident", 4, &script);
        let log = CallLog::read(&fixture);
        log.assert_right_or_unknown(job.mpi());
        log.assert_right_or_unknown(fixture.report("run.trident").mpi());
        figure!("{library}: {:?}", job.mpi().codes());
    }
}

/// Persistent requests are left out: a handle is known only once the call that makes it returns.
#[test]
fn with_open_mpi_every_send_has_its_size_and_peer() {
    require_root!();
    let fixture = Fixture::with("openmpi", "traffic");
    let job = fixture.measure_attached("", 4, "HOLD=1 ./launch openmpi shm 4 ./traffic plain");
    assert_eq!(job.mpi().matrix(), CallLog::read(&fixture).matrix());
}

/// Rank 1 spins for 2 s, in one call or in a loop of polls, while rank 0 sleeps.
#[test]
#[ignore = "slow"]
fn attached_ranks_time_in_mpi_is_estimated_near_the_truth() {
    require_root!();
    for (library, wait) in [("openmpi", "poll=0"), ("mpich", "rest=2000 barrier")] {
        let script = format!("./launch {library} shm 2 ./steps init hold barrier {wait}");
        let job = Fixture::with(library, "steps").measure_attached("", 2, &script);
        let (sleeping, spinning) = (&job.mpi().ranks[0], &job.mpi().ranks[1]);
        // On a busy machine the rank spins for less time than it waits.
        let spun = job.task(spinning.pid).cpu_seconds;
        figure!("{library}: {} s in MPI, of 2 s, with {spun} s on a CPU", spinning.mpi_seconds);
        assert!((0.7 * spun..2.5).contains(&spinning.mpi_seconds), "{spinning:?}");
        assert!(sleeping.mpi_seconds < 0.2 && sleeping.application_seconds > 1.9, "{sleeping:?}");
    }
}
