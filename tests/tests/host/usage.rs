//! A job's use of resources against its limits, and the node's disks.

use std::fs;
use std::path::Path;
use std::process::Command;

use trident_tests::{
    Cgroup, Collector, Hierarchy, Process, Run, allowed_cpus, check, require_root, skip, succeed,
    trident, wait_until,
};

const MIB: f64 = 1_048_576.0;
/// Keeps one CPU busy, and holds a buffer of 64 MiB.
const HOLDER: &str = "timeout 2 dd if=/dev/zero of=/dev/null bs=64M";

/// A cgroup with the v1 or the v2 setting applied, if the controller is delegated.
fn limited(controller: &str, settings: [(&str, &str); 2]) -> Option<Cgroup> {
    let cgroup = Hierarchy::v1(controller).or_else(Hierarchy::v2)?.cgroup();
    let path = |file| Path::new(cgroup.dir()).join(file);
    let (file, value) = settings.into_iter().find(|(file, _)| path(*file).exists())?;
    fs::write(path(file), value).unwrap();
    Some(cgroup)
}

fn run_in(cgroup: &Cgroup, script: &str) {
    let script = format!("echo $$ > {}/cgroup.procs; {script}; true", cgroup.dir());
    succeed(Command::new("sh").args(["-c", &script]));
}

#[track_caller]
fn metric(run: &Run, name: &str) -> f64 {
    run.job().metrics[name].unwrap_or_else(|| panic!("{name}: {}", run.summary.quality["absent"]))
}

#[test]
fn a_quota_is_the_allocation_and_outlasts_its_cgroup() {
    require_root!();
    let quota = [("cpu.cfs_quota_us", "5000"), ("cpu.max", "5000 100000")];
    let Some(cgroup) = limited("cpu", quota) else { skip!("no cpu controller is delegated") };
    let collector = Collector::watch(&cgroup, "--interval 100ms");
    run_in(&cgroup, "timeout 1 sh -c 'while :; do :; done'");
    collector.wait_intervals(5);
    let stat = fs::read_to_string(Path::new(cgroup.dir()).join("cpu.stat")).unwrap();
    cgroup.remove();
    let run = collector.finish();
    let throttled = run.job().count("throttled-periods");
    assert!(throttled > 0 && stat.contains(&format!("nr_throttled {throttled}\n")), "{stat}");
    assert!((metric(&run, "cpus_allocated") - 0.05).abs() < 1e-9);
    assert!(metric(&run, "throttled_seconds") > 0.0);
    assert!(run.job().tasks.iter().all(|task| !task.metrics.contains_key("cpus_allocated")));
}

#[test]
fn a_cgroups_memory_is_set_against_its_limit_and_its_oom_kills_are_counted() {
    require_root!();
    let limit = [("memory.limit_in_bytes", "128M"), ("memory.max", "128M")];
    let Some(cgroup) = limited("memory", limit) else { skip!("no memory controller is delegated") };
    for (file, value) in [("memory.swappiness", "0"), ("memory.swap.max", "0")] {
        fs::write(Path::new(cgroup.dir()).join(file), value).ok();
    }
    let collector = Collector::watch(&cgroup, "--interval 100ms");
    run_in(&cgroup, HOLDER);
    let run = collector.stop();
    assert!((64.0..68.0).contains(&(metric(&run, "memory_peak_bytes") / MIB)));
    assert!((0.5..0.54).contains(&metric(&run, "memory_peak_share")));
    assert_eq!(run.job().count("oom-kills"), 0);

    let collector = Collector::watch(&cgroup, "--interval 100ms");
    run_in(&cgroup.child("step"), "dd if=/dev/zero of=/dev/null bs=256M count=1; sleep 1");
    assert_eq!(collector.stop().job().count("oom-kills"), 1);
}

#[test]
fn a_command_has_its_affinity_and_its_processes_memory_but_no_limit() {
    require_root!();
    let mut command = trident(&format!("--format json --interval 100ms -- taskset -c 0 {HOLDER}"));
    let run = Run::parse(&Process::run(&mut command).stderr);
    assert!((64.0..68.0).contains(&(metric(&run, "memory_peak_bytes") / MIB)));
    let allocated = run.intervals[8].only_job().metrics["cpus_allocated"].unwrap();
    assert!(0.0 < allocated && allocated <= 1.0, "{allocated}");
    let reason = run.summary.quality["absent"]["memory_limit_bytes"].as_str().unwrap();
    assert!(reason.contains("no cgroup"), "{reason}");
}

#[test]
fn the_nodes_disks_write_what_diskstats_says() {
    require_root!();
    let written = || -> i64 {
        let text = fs::read_to_string("/proc/diskstats").unwrap();
        let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let disks = rows.filter(|row| Path::new(&format!("/sys/block/{}/device", row[2])).exists());
        disks.map(|row| 512 * row[9].parse::<i64>().unwrap()).sum()
    };
    let before = written();
    let collector = Collector::start("--all --per job");
    let started = written();
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::io::Write::write_all(&mut file, &vec![1; 8 << 20]).unwrap();
    file.sync_all().unwrap();
    let least = written() - started;
    let run = collector.stop();
    if least == 0 {
        skip!("the build folder is on no local disk");
    }
    let counted = run.summary.node["counters"]["write-bytes"].as_i64().unwrap();
    assert!((least..=written() - before).contains(&counted), "{counted} against {least}");
}

#[test]
fn what_a_cgroup_counted_since_the_last_interval_outlasts_it() {
    require_root!();
    let Some(cgroup) = Hierarchy::v2().map(|hierarchy| hierarchy.cgroup()) else {
        skip!("no cgroup v2")
    };
    let pressure = Path::new(cgroup.dir()).join("cpu.pressure");
    if fs::read_to_string(&pressure).is_err() {
        skip!("pressure accounting is off");
    }
    let collector = Collector::watch(&cgroup, "--interval 1h");
    let spin = format!("taskset -c {} timeout 0.5 sh -c 'while :; do :; done'", allowed_cpus()[0]);
    run_in(&cgroup, &format!("{spin} & {spin}; wait"));
    let text = fs::read_to_string(pressure).unwrap();
    let microseconds: f64 =
        text.lines().next().unwrap().rsplit('=').next().unwrap().parse().unwrap();
    remove_after_the_last_reading(cgroup, &collector);
    let counted = collector.finish().job().count("cpu-stall-time") as f64;
    check::within("stalled", counted, microseconds * 1000.0, 0.02);
}

#[test]
fn what_a_v1_cgroup_counted_since_the_last_interval_outlasts_it() {
    require_root!();
    let Some(cgroup) = Hierarchy::v1("cpu").map(|hierarchy| hierarchy.cgroup()) else {
        skip!("no cgroup v1")
    };
    fs::write(Path::new(cgroup.dir()).join("cpu.cfs_quota_us"), "2000").unwrap();
    let script = "read go; timeout 1 sh -c 'while :; do :; done'; true";
    let job = Process::spawn(Command::new("sh").args(["-c", script]));
    cgroup.add(job.pid());
    let collector = Collector::watch(&cgroup, "--interval 1h");
    job.finish();
    remove_after_the_last_reading(cgroup, &collector);
    assert!(collector.finish().job().count("throttled-periods") > 0);
}

/// The collector has taken its last reading once it closes the descriptor that told it of the job's
/// end.
fn remove_after_the_last_reading(cgroup: Cgroup, collector: &Collector) {
    wait_until("the last reading", || {
        let open = fs::read_dir(format!("/proc/{}/fd", collector.process().pid())).unwrap();
        let mut open = open.flatten().flat_map(|entry| fs::read_link(entry.path()));
        !open
            .any(|file| file.ends_with("cgroup.events") || file.to_string_lossy().contains("pidfd"))
    });
    cgroup.remove();
}
