//! A program of known traffic, in each library and language.

use super::call_log::CallLog;
use super::{Fixture, monitoring};

#[test]
fn each_pair_has_the_messages_and_bytes_of_open_mpis_own_monitoring() {
    let fixture = Fixture::with("openmpi", "traffic");
    let script = format!("./launch openmpi shm 4 {} ./traffic plain", monitoring::OPTIONS);
    let job = fixture.measure("", &script);
    let monitored = monitoring::matrix(&fixture);
    assert_eq!(monitored, CallLog::read(&fixture).matrix(), "the two references disagree");
    assert_eq!(job.mpi().matrix(), monitored);
}

#[test]
fn every_call_is_right_from_c() {
    for (library, name) in [("openmpi", "Open MPI"), ("mpich", "MPICH")] {
        let fixture = Fixture::with(library, "traffic");
        let job = fixture.measure("-o run.trident", &format!("./launch {library} shm 4 ./traffic"));
        let log = CallLog::read(&fixture);
        log.assert_same(job.mpi());
        log.assert_same(fixture.report("run.trident").mpi());
        assert_eq!(job.mpi().library.as_deref(), Some(name));
    }
}

/// The Fortran program makes the same calls as the C program, whose log is the reference.
fn from_fortran(library: &str, flags: &str) {
    let fixture = Fixture::with(library, "traffic");
    // MPICH's module `mpi` has no interfaces for buffers, which gfortran warns of.
    fixture.build(&format!("mpif90.{library} -w"), "traffic.F90", &format!("{flags} -o twin"));
    fixture.run_unwatched(&format!("./launch {library} shm 4 ./traffic"));
    let job = fixture.measure("", &format!("./launch {library} shm 4 ./twin"));
    CallLog::read(&fixture).assert_same(job.mpi());
}

#[test]
fn every_call_is_right_from_fortran_with_open_mpi_and_from_fortran_2008_with_mpich() {
    from_fortran("openmpi", "");
    from_fortran("mpich", "-DF08");
}

#[test]
#[ignore = "slow"]
fn every_call_is_right_from_fortran_with_mpich_and_from_fortran_2008_with_open_mpi() {
    from_fortran("mpich", "");
    from_fortran("openmpi", "-DF08");
}

#[test]
fn the_trace_has_each_message_in_its_order() {
    for library in super::LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let script = format!("./launch {library} shm 4 ./traffic");
        let job = fixture.measure("--mpi-trace -o run.trident", &script);
        let log = CallLog::read(&fixture);
        log.assert_same(job.mpi());
        for (rank, calls) in log.0.iter().enumerate() {
            let rows = fixture.query(&format!(
                "SELECT operation, bytes, peer FROM mpi_calls \
                 WHERE rank = {rank} AND coalesce(bytes, peer) IS NOT NULL ORDER BY time"
            ));
            let messages = calls.iter().flat_map(|call| {
                call.messages.iter().map(|(bytes, peer)| {
                    serde_json::json!({"operation": call.name, "bytes": bytes, "peer": peer})
                })
            });
            assert_eq!(rows, messages.collect::<Vec<_>>(), "rank {rank} of {library}");
        }

        let sends = fixture.query(
            "SELECT rank, peer, sum(messages) AS messages, sum(bytes) AS bytes FROM mpi_peers \
             WHERE kind = 'send' GROUP BY rank, peer ORDER BY rank, peer",
        );
        let pairs = log.matrix().into_iter().map(|((rank, peer), (messages, bytes))| {
            serde_json::json!({"rank": rank, "peer": peer, "messages": messages, "bytes": bytes})
        });
        assert_eq!(sends, pairs.collect::<Vec<_>>());
    }
}
