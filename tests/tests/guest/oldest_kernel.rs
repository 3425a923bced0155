//! Linux 5.10 on x86, with cgroup v2 and two CPUs.

use std::fs;

use trident_tests::{
    CallStack, CallStacks, Cgroup, Collector, Folder, NOBODY, Run, Workload, check, succeed,
    trident,
};

use crate::kprobe::Kprobe;
use crate::mpi;

fn require_oldest() {
    crate::require_guest();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert!(release.starts_with("5.10."), "{release}");
}

fn sample(options: &str, work: &str) -> (Run, CallStacks) {
    let folder = Folder::new();
    let recording = folder.path("run.trident");
    let run = Run::of_command(&format!("--stacks {options} -o {}", recording.display()), work);
    (run, CallStacks::of(&recording))
}

#[test]
#[ignore = "needs Linux 5.10"]
fn every_kind_of_target_gets_the_kernels_own_count_of_faults() {
    require_oldest();
    let (batch, pages) = (Cgroup::unique(), 3000);
    let cgroup = batch.child("job_7");
    let job = Workload::held_in(&cgroup, &format!("faults {pages}"));
    let pid = job.pid();
    let targets = [
        format!("--pid {pid}"),
        format!("--cgroup {}", cgroup.dir()),
        format!("--jobs --job-pattern {}/job_7", batch.name()),
        "--all".to_owned(),
    ];
    let collectors = targets.each_ref().map(|target| Collector::start(target));
    let faults = job.finish().faults();
    for (target, collector) in targets.iter().zip(collectors) {
        let run = if target.starts_with("--pid") { collector.finish() } else { collector.stop() };
        let tasks =
            run.summary.jobs.iter().filter(|job| job.name != "other").flat_map(|job| &job.tasks);
        let counted: i64 =
            tasks.filter(|task| task.pid == Some(pid)).map(|task| task.faults()).sum();
        assert_eq!(counted, faults, "{target}");
    }
    check::about_pages(Run::of_command("", &format!("faults {pages}")).job().faults(), pages);
}

#[test]
#[ignore = "needs Linux 5.10"]
fn doctor_finds_that_it_can_collect() {
    require_oldest();
    succeed(&mut trident("doctor"));
}

#[test]
#[ignore = "needs Linux 5.10"]
fn reads_of_a_disk_are_counted_and_waited_for_on_their_stack() {
    require_oldest();
    // The guest's disk has 8 MiB, and each read takes 64 KiB.
    let (run, stacks) = sample("", "direct-io /dev/nvme0n1");
    let job = run.job();
    assert_eq!(["disk-reads", "disk-writes"].map(|event| job.count(event)), [128, 0]);
    let waits = stacks.through(&["_start", "main", "direct_io", "read", "blkdev_direct_IO"]);
    assert!(waits.sum(|stack| stack.blocked_seconds) > 0.0, "{}", stacks.folded());
    let ours = stacks.filter(|stack| stack.blocked_seconds > 0.0 && stack.passes(&["irq_work"]));
    assert!(ours.0.is_empty(), "{}", ours.folded());
}

#[test]
#[ignore = "needs Linux 5.10"]
fn a_wait_for_a_mutex_is_told_from_sleep() {
    require_oldest();
    let locked = |work| Run::of_command("", work).job().count("lock-wait-time");
    assert!(locked("queue 200ms") > 0);
    assert_eq!(locked("sleeps 100"), 0);
}

#[test]
#[ignore = "needs Linux 5.10"]
fn samples_of_the_clock_have_whole_stacks() {
    require_oldest();
    let (_, stacks) = sample("", "two-loops 300000000 300000000");
    for name in ["first_loop", "second_loop"] {
        let found = stacks.through(&[name]);
        let is_whole = |stack: &CallStack| stack.whole && stack.passes(&["_start", "main", name]);
        assert!(found.samples() > 0.0 && found.0.iter().all(is_whole), "{}", stacks.folded());
    }
}

#[test]
#[ignore = "needs Linux 5.10"]
fn samples_of_faults_are_split_as_the_faults_are() {
    require_oldest();
    let (_, stacks) = sample("--sample-event page-faults --sample-period 20", "--cpu 1 threads 3");
    for (comm, faults) in [("worker-1", 1000.0), ("worker-2", 2000.0), ("worker-3", 3000.0)] {
        let found = stacks.through(&["start_thread", "workload::faults::"]);
        let found = found.filter(|stack| stack.whole && stack.comm == comm);
        check::within(comm, found.sum(|stack| stack.events), faults, 0.2);
    }
}

#[test]
#[ignore = "needs Linux 5.10"]
fn user_memory_is_never_copied_into_vmalloc_space() {
    require_oldest();
    fs::write("/proc/sys/kernel/kptr_restrict", "1").unwrap();
    let cgroup = Cgroup::unique();
    let job = Workload::held_in(&cgroup, "spin 300ms");
    let copies = Kprobe::on("copy_from_user_nofault", ["$arg1", "$arg3"], "other == 4096");
    let collector = Collector::watch(&cgroup, "--stacks");
    job.finish();
    let (destinations, areas) = (copies.values(), fs::read_to_string("/proc/vmallocinfo").unwrap());
    collector.stop();
    assert!(!destinations.is_empty());
    for area in areas.lines() {
        let (start, end) = area.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(&hex[2..], 16).unwrap());
        assert!(
            start > 1 << 63 && !destinations.iter().any(|address| (start..end).contains(address)),
            "{area}"
        );
    }
}

#[test]
#[ignore = "needs Linux 5.10"]
fn a_spike_of_memory_is_seen_by_the_kprobes() {
    require_oldest();
    trident_tests::scenario::spike_in_a_brief_process(&trident_tests::Hierarchy::usual());
}

#[test]
#[ignore = "needs Linux 5.10"]
fn threads_without_slots_lose_no_byte_and_no_wait() {
    require_oldest();
    let run = Run::of_command("--max-tasks 2 -I 100ms", "writers 20 10");
    let job = run.job();
    assert_eq!(job.count("file-write-bytes"), 20 * 10 * 1000 + 8, "with the line `started`");
    let waited = job.count("sleep-time") as f64 / 1e9 + job.run_queue_seconds;
    assert!((20.0 * 10.0 * 0.05..21.0 * run.summary.seconds).contains(&waited), "{waited} s");
}

#[test]
#[ignore = "needs Linux 5.10"]
fn a_launched_mpi_job_is_counted_with_and_without_root() {
    require_oldest();
    for (user, library) in [(0, "openmpi"), (NOBODY, "mpich")] {
        let (job, _) = mpi::launch_as(user, "", &format!("{library} shm 2 halo.{library} 1000 10"));
        job.mpi().assert_whole(2);
        // In each step, a rank sends 8 KiB to both its neighbours.
        let sent = (20, 20 * 8192);
        assert_eq!(job.mpi().matrix(), [((0, Some(1)), sent), ((1, Some(0)), sent)].into());
        assert!(job.mpi().ranks.iter().all(|rank| rank.calls("MPI_Allreduce") == 10));
    }
}

#[test]
#[ignore = "needs Linux 5.10"]
fn an_attached_mpi_job_is_told_that_the_kernel_has_no_probes_for_it() {
    require_oldest();
    let run = crate::mpi::attach("mpich shm 2 halo.mpich 1000 2");
    assert_eq!(run.job().mpi().codes(), ["mpi_unavailable"]);
    assert!(run.job().faults() > 100, "the job is counted otherwise");
}
