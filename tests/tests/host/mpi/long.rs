//! The long tests, which `cargo xtask accept` runs.

use std::fs;

use trident_tests::{Collector, figure, require_root, wait_until};

use super::{Fixture, is_probed, monitoring, ring};

#[test]
#[ignore = "slow"]
fn hpcc_has_the_messages_and_bytes_of_open_mpis_own_monitoring() {
    let fixture = Fixture::new();
    fs::copy("/usr/share/doc/hpcc/examples/_hpccinf.txt", fixture.path("hpccinf.txt")).unwrap();
    let job = fixture.measure("", &format!("./launch openmpi shm 4 {} hpcc", monitoring::OPTIONS));
    assert!(fixture.read("hpccoutf.txt").contains("Success=1"));
    let (mpi, monitored) = (job.mpi(), monitoring::matrix(&fixture));
    figure!("{:?} messages, {:?} bytes; {:?}", mpi.messages_sent, mpi.bytes_sent, mpi.codes());
    assert!(monitored.len() >= 12, "every pair talks");
    assert_eq!(mpi.matrix(), monitored);
}

#[test]
#[ignore = "slow"]
fn each_of_128_launched_ranks_is_counted_from_its_first_call() {
    let job = Fixture::with("openmpi", "steps")
        .measure("", "./launch openmpi shm 128 ./steps init ring=10");
    job.mpi().assert_whole(128);
    assert_eq!(job.mpi().matrix(), ring(128, 10));
}

#[test]
#[ignore = "slow"]
fn each_of_128_running_ranks_gets_its_probes_and_loses_them() {
    require_root!();
    let fixture = Fixture::with("openmpi", "steps");
    let launcher = fixture.start("./launch openmpi shm 128 ./steps init hold ring=10");
    let pids = fixture.held(&launcher, 128);

    let collector = Collector::watch(fixture.cgroup(), "--mpi");
    for &pid in &pids {
        wait_until("the probes", || is_probed(pid));
    }
    collector.stop();
    assert!(!pids.iter().any(|&pid| is_probed(pid)));
    fixture.finish(launcher);
}
