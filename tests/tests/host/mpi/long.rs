//! The long tests, which `cargo xtask accept` runs.

use std::fs;

use trident_tests::{Collector, figure, require_root, wait_until};

use super::{Bench, is_probed, monitoring, ring};

#[test]
#[ignore = "slow"]
fn hpcc_has_the_messages_and_bytes_of_open_mpis_own_monitoring() {
    let bench = Bench::new();
    fs::copy("/usr/share/doc/hpcc/examples/_hpccinf.txt", bench.path("hpccinf.txt")).unwrap();
    let job = bench.measure("", &format!("./launch openmpi shm 4 {} hpcc", monitoring::OPTIONS));
    assert!(fs::read_to_string(bench.path("hpccoutf.txt")).unwrap().contains("Success=1"));
    let (mpi, monitored) = (job.mpi(), monitoring::matrix(&bench));
    figure!("{:?} messages, {:?} bytes; {:?}", mpi.messages_sent, mpi.bytes_sent, mpi.codes());
    assert!(monitored.len() >= 12, "every pair talks");
    assert_eq!(mpi.matrix(), monitored);
}

#[test]
#[ignore = "slow"]
fn each_of_128_launched_ranks_is_counted_from_its_first_call() {
    let job = Bench::with("openmpi", "steps")
        .measure("", "./launch openmpi shm 128 ./steps init ring=10");
    job.mpi().assert_whole(128);
    assert_eq!(job.mpi().matrix(), ring(128, 10));
}

#[test]
#[ignore = "slow"]
fn each_of_128_running_ranks_gets_its_probes_and_loses_them() {
    require_root!();
    let bench = Bench::with("openmpi", "steps");
    let launcher = bench.start("./launch openmpi shm 128 ./steps init hold ring=10");
    let pids = bench.held(&launcher, 128);

    let collector = Collector::watch(bench.cgroup(), "--mpi");
    for &pid in &pids {
        wait_until("the probes", || is_probed(pid));
    }
    collector.stop();
    assert!(!pids.iter().any(|&pid| is_probed(pid)));
    bench.release();
    launcher.wait().expect_status(0);
}
