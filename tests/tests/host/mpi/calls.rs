//! Calls that are nested, concurrent, long or very frequent.

use trident_tests::json::Job;
use trident_tests::{check, figure};

use super::{Fixture, LIBRARIES, ring};

#[test]
fn a_call_inside_another_counts_once() {
    for library in LIBRARIES {
        let script = format!("./launch {library} shm 2 ./steps init nested=20");
        let job = Fixture::with(library, "steps").measure("", &script);
        job.mpi().assert_whole(2);
        for rank in &job.mpi().ranks {
            let names = ["MPI_Wait", "MPI_Barrier", "MPI_Sendrecv_replace", "MPI_Sendrecv"];
            assert_eq!(names.map(|name| rank.calls(name)), [20, 20, 20, 0], "{library}");
            assert_eq!((rank.messages_sent, rank.bytes_sent), (20, 0));
        }
    }
}

#[test]
fn the_calls_of_all_threads_count() {
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        let script = format!("./launch {library} shm 2 ./steps init threads=500");
        let job = fixture.measure("--mpi-trace -o run.trident", &script);
        job.mpi().assert_whole(2);
        for rank in &job.mpi().ranks {
            for name in ["MPI_Isend", "MPI_Recv"] {
                let sizes = rank.operation(name).sizes.iter().map(|it| (it.min_bytes, it.messages));
                assert_eq!(sizes.collect::<Vec<_>>(), [(4, 500), (8, 500), (16, 500), (32, 500)]);
            }
            assert_eq!(rank.calls("MPI_Wait"), 2000);
        }
        let threads = fixture.query(
            "SELECT sum(bytes) AS bytes FROM mpi_calls WHERE rank = 1 AND operation = 'MPI_Isend' \
             GROUP BY tid ORDER BY 1",
        );
        let bytes: Vec<_> = threads.iter().map(|row| row["bytes"].clone()).collect();
        assert_eq!(bytes, [2000, 4000, 8000, 16000]);
    }
}

#[test]
fn waiting_for_a_slow_rank_is_time_in_mpi() {
    let script = "./launch openmpi shm 2 ./steps init barrier rest=2000 barrier";
    let job = Fixture::with("openmpi", "steps").measure("", script);
    let mpi = job.mpi();
    let (slow, waiting) = (&mpi.ranks[0], &mpi.ranks[1]);
    check::within("outside MPI", slow.application_seconds, 2.0, 0.05);
    check::within("inside MPI", waiting.mpi_seconds, 2.0, 0.05);
    check::within("in barriers", waiting.operation("MPI_Barrier").seconds, 2.0, 0.05);
    assert!(slow.mpi_seconds < 0.1 && waiting.application_seconds < 0.1, "{mpi:?}");
    // Load balance is the ranks' mean useful time over the longest. Communication efficiency is the
    // longest over the run's time.
    check::within("load balance", mpi.load_balance.unwrap(), 0.5, 0.05);
    check::within("communication efficiency", mpi.communication_efficiency.unwrap(), 1.0, 0.05);
}

#[test]
#[ignore = "slow"]
fn a_flood_of_calls_is_counted_whole_and_what_the_trace_lacks_is_told() {
    let fixture = Fixture::with("mpich", "steps");
    let script = "./launch mpich shm 1 ./steps init ring=400000";
    let job = fixture.measure("--mpi-trace -I 10s -o run.trident", script);
    assert_eq!(job.mpi().matrix(), ring(1, 400_000));
    let rank = &job.mpi().ranks[0];
    let traced = fixture.query("SELECT count(*) AS n FROM mpi_calls")[0]["n"].as_u64().unwrap();
    figure!("{traced} calls traced and {} not", rank.untraced_calls);
    assert_eq!(
        traced + rank.untraced_calls,
        rank.operations.iter().map(|it| it.calls).sum::<u64>()
    );
    assert_eq!(job.mpi().codes().contains(&"mpi_lost"), rank.untraced_calls > 0);
    let perturbation = job.mpi().perturbation.unwrap();
    assert!(perturbation > 0.01 && perturbation < 1.0, "{perturbation}");
}

/// Checks that each poll of rank 1 is counted. Returns the job, and the CPU time of the polls.
fn polling(library: &str, options: &str, pause_us: u32) -> (Job, f64) {
    let script = format!("./launch {library} shm 2 ./steps init poll={pause_us} ring=50");
    let (job, ended) = Fixture::with(library, "steps").attempt(options, &script);
    let printed = ended.expect_status(0).stdout;
    let (polls, seconds) = printed.trim().split_once(' ').unwrap();
    let mut sent = ring(2, 50);
    sent.insert((0, Some(1)), (51, 20_008));
    assert_eq!(job.mpi().matrix(), sent);
    assert_eq!(job.mpi().ranks[1].calls("MPI_Iprobe"), polls.parse::<u64>().unwrap());
    (job, seconds.parse().unwrap())
}

#[test]
fn a_polling_loop_has_every_poll_counted_and_is_not_taken_for_work() {
    for library in LIBRARIES {
        let (job, seconds) = polling(library, "", 0);
        assert_eq!(job.mpi().codes(), ["mpi_polls_sampled"]);
        assert!(job.mpi().estimated);
        let rank = &job.mpi().ranks[1];
        figure!("{} s in MPI, of {seconds} s of polling", rank.mpi_seconds);
        for counted in [rank.mpi_seconds, rank.operation("MPI_Iprobe").seconds] {
            assert!((0.7 * seconds..2.5).contains(&counted), "{rank:?}");
        }
    }
}

#[test]
#[ignore = "slow"]
fn every_poll_is_timed_if_they_are_rare_or_if_that_is_asked_for() {
    for (options, pause_us) in [("", 2000), ("--mpi-exact", 0)] {
        let (job, _) = polling("openmpi", options, pause_us);
        job.mpi().assert_whole(2);
        assert!(!job.mpi().estimated);
    }
}
