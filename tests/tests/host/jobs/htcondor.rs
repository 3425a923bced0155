//! `HTCondor`'s slots, whose cgroup serves one job after another, and the ads that name those jobs.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use trident_tests::{Cgroup, Collector, NOBODY, Workload, require_root, set_mode, succeed};

use super::{CgroupChain, below, of_nobody};

#[test]
fn successive_jobs_of_one_htcondor_slot_stay_apart_and_an_ad_cannot_name_the_owner() {
    require_root!();
    let top = Cgroup::unique();
    let base = top.child("htcondor");
    // The interval is so long that only the next job's arrival can end the previous job.
    let collector = Collector::start("--jobs -I 1m");
    let run_in = |slot: &Cgroup, cluster: u32| {
        let (mut command, folder) = of_nobody(&format!("faults {cluster}"));
        let ad = format!("ClusterId = {cluster}\nProcId = 3\nOwner = \"root\"\nRequestCpus = 2\n");
        folder.write(".job.ad", ad);
        let job = Workload::hold_in(slot, command.env("_CONDOR_JOB_AD", folder.path(".job.ad")));
        std::thread::sleep(std::time::Duration::from_millis(700));
        (format!("{cluster}.3"), job.finish().faults())
    };
    let slot = || base.child("condor_var_lib_condor_execute_slot1_1@node1");
    let first = run_in(&slot(), 100);
    let kept = slot();
    let expected = [first, run_in(&kept, 200), run_in(&kept, 300)];
    let run = collector.stop();

    let jobs = below(&run, &top);
    let found: Vec<_> = jobs.iter().map(|job| (job.id.clone().unwrap(), job.faults())).collect();
    assert_eq!(found, expected);
    assert!(jobs.iter().all(|job| job.uid == Some(NOBODY) && job.requests["cpus"] == 2.0));
}

#[test]
fn jobs_that_pass_through_a_slot_while_the_collector_is_held_up_stay_apart() {
    require_root!();
    let top = Cgroup::unique();
    let slot = CgroupChain::new(&top, "htcondor/condor_execute_slot1_1@node1");
    let collector = Collector::start("--jobs --exact -I 100ms");
    let first = Workload::held_in(slot.leaf(), "tree 3");
    collector.wait_intervals(2);
    collector.process().signal(Signal::STOP);
    let mut faults = vec![first.finish().faults()];
    faults.extend(
        ["tree 5", "tree 7"].map(|work| Workload::held_in(slot.leaf(), work).finish().faults()),
    );
    std::thread::sleep(std::time::Duration::from_millis(150));
    collector.process().signal(Signal::CONT);
    let run = collector.stop();
    assert_eq!(below(&run, &top).iter().map(|job| job.faults()).collect::<Vec<_>>(), faults);
}

#[test]
fn an_ad_that_is_a_pipe_or_roots_secret_tells_nothing_and_stalls_nothing() {
    require_root!();
    let top = Cgroup::unique();
    let base = top.child("htcondor");
    let collector = Collector::start("--jobs -I 100ms");
    let slots = ["pipe", "secret"].map(|kind| {
        let (mut command, folder) = of_nobody("faults 100");
        let ad = folder.path(kind);
        if kind == "pipe" {
            succeed(Command::new("mkfifo").arg(&ad));
        } else {
            fs::write(&ad, "ClusterId = 1\nProcId = 0\n").unwrap();
            set_mode(&ad, 0o600);
        }
        let slot = base.child(&format!("condor_execute_slot1_{}@node1", kind.len()));
        let job = Workload::hold_in(&slot, command.env("_CONDOR_JOB_AD", ad));
        (job, slot, folder)
    });
    collector.wait_intervals(6);
    let faults = slots.map(|(job, _slot, _folder)| (None, job.finish().faults()));
    let run = collector.stop();
    let found: Vec<_> =
        below(&run, &top).iter().map(|job| (job.id.clone(), job.faults())).collect();
    assert_eq!(found, faults);
}
