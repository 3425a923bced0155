//! Real programs of known character get the right verdict.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tempfile::NamedTempFile;
use trident_tests::json::{Job, Report};
use trident_tests::{
    Cgroup, Collector, Folder, Hierarchy, Process, Run, Workload, allowed_cpus, check, figure,
    require_root, skip, succeed, trident,
};

const INTERVAL: f64 = 0.25;

fn watch(cgroup: &Cgroup, options: &str, mut workloads: Vec<Workload>) -> Run {
    let collector = Collector::watch(cgroup, &format!("-I 250ms {options}"));
    workloads.iter_mut().for_each(Workload::release);
    for workload in workloads {
        workload.finish();
    }
    collector.stop()
}

fn run(work: &str) -> Run {
    let cgroup = Cgroup::unique();
    watch(&cgroup, "", vec![Workload::held_in(&cgroup, &format!("--urgent {work}"))])
}

#[track_caller]
fn expect(run: &Run, bottleneck: &str) {
    figure!("{}", run.job().verdict.text);
    assert_eq!(run.job().verdict.bottleneck, bottleneck, "{:?}", run.job().metrics);
}

/// Starts a server that sends its one client 1,000 bytes every 20 ms.
fn slow_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        while client.write_all(&[0; 1000]).is_ok() {
            thread::sleep(Duration::from_millis(20));
        }
    });
    address
}

/// A file of 64 MiB in `/var/tmp`, if that is on a block device.
pub fn disk_file() -> Option<NamedTempFile> {
    let mut file = NamedTempFile::new_in("/var/tmp").unwrap();
    if rustix::fs::major(rustix::fs::fstat(&file).unwrap().st_dev) == 0 {
        return None;
    }
    file.write_all(&vec![1; 64 << 20]).unwrap();
    file.as_file().sync_all().unwrap();
    Some(file)
}

/// Checks the verdict on two seconds of direct reads, and the bytes against fio's own count.
#[track_caller]
fn fio(cgroup: &Cgroup, file: &NamedTempFile, options: &str, bottleneck: &str) {
    // This first run loads fio's own code from the disk, a read that fio would not count.
    succeed(Command::new("fio").arg("--version"));
    let script = format!(
        r#"read go; exec nice -n -20 fio --name=job --filename="$0" --readonly --direct=1 \
           --time_based --runtime=2 --output-format=json {options}"#
    );
    let fio = Process::spawn(Command::new("sh").args(["-c", &script]).arg(file.path()));
    cgroup.add(fio.pid());
    let collector = Collector::watch(cgroup, "-I 250ms");
    let by_fio: Value = serde_json::from_str(&fio.finish().stdout).unwrap();
    let run = collector.stop();
    expect(&run, bottleneck);
    let counted = run.job().metrics["disk_read_bytes_per_second"].unwrap() * run.summary.seconds;
    let read = by_fio["jobs"][0]["read"]["io_bytes"].as_f64().unwrap();
    check::within("bytes read", counted, read, 0.02);
}

#[test]
fn small_random_reads_are_latency_and_large_sequential_ones_bandwidth() {
    require_root!();
    let Some(file) = disk_file() else { skip!("/var/tmp is not on a block device") };
    fio(&Cgroup::unique(), &file, "--rw=randread --bs=4k", "io_latency");
    fio(&Cgroup::unique(), &file, "--rw=read --bs=1m", "io_bandwidth");
    let queued = "--rw=read --bs=1m --ioengine=libaio --iodepth=8";
    fio(&Cgroup::unique(), &file, queued, "io_bandwidth");
}

#[test]
#[ignore = "slow"]
fn a_throttled_disk_is_judged_by_the_size_of_requests_too() {
    require_root!();
    let Some(file) = disk_file() else { skip!("/var/tmp is not on a block device") };
    let Some(blkio) = Hierarchy::v1("blkio") else { skip!("needs the v1 blkio controller") };
    let device = rustix::fs::fstat(&file).unwrap().st_dev;
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    for (limit, most, options, bottleneck) in [
        ("iops", 2000, "--rw=randread --bs=4k --ioengine=libaio --iodepth=32", "io_latency"),
        ("bps", 20 << 20, "--rw=read --bs=1m", "io_bandwidth"),
    ] {
        let cgroup = blkio.cgroup();
        let setting = format!("{}/blkio.throttle.read_{limit}_device", cgroup.dir());
        if let Err(error) = fs::write(setting, format!("{device} {most}")) {
            skip!("cannot throttle {device}: {error}");
        }
        fio(&cgroup, &file, options, bottleneck);
    }
}

#[test]
fn a_reader_of_a_slow_server_waits_for_remote_data() {
    require_root!();
    expect(&run(&format!("download {} 1500ms", slow_server())), "remote_io");
}

#[test]
fn threads_queueing_for_a_mutex_wait_for_locks() {
    require_root!();
    expect(&run("queue 1500ms"), "lock_wait");
}

#[test]
fn parked_helpers_do_not_outvote_the_thread_that_works() {
    require_root!();
    let run = run("parked 1500ms");
    figure!("{}", run.job().verdict.text);
    assert_ne!(run.job().verdict.bottleneck, "lock_wait");
    assert!(run.job().metrics["lock_wait_seconds"].unwrap() < 0.3, "{:?}", run.job().metrics);
}

#[test]
fn an_oversubscribed_job_waits_for_a_cpu() {
    require_root!();
    let (cgroup, work) = (Cgroup::unique(), format!("--cpu {} spin 1500ms", allowed_cpus()[0]));
    let rivals = (0..4).map(|_| Workload::held_in(&cgroup, &work)).collect();
    expect(&watch(&cgroup, "", rivals), "cpu_wait");
}

#[test]
fn a_throttled_job_waits_for_a_cpu_and_is_told_of_its_quota() {
    require_root!();
    let (hierarchy, setting) = Hierarchy::v1("cpu")
        .map_or_else(|| (Hierarchy::usual(), "cpu.max"), |v1| (v1, "cpu.cfs_quota_us"));
    let cgroup = hierarchy.cgroup();
    if let Err(error) = fs::write(format!("{}/{setting}", cgroup.dir()), "20000") {
        skip!("the cpu controller is not enabled beneath the test's cgroup: {error}");
    }
    let run = watch(&cgroup, "", vec![Workload::held_in(&cgroup, "--urgent spin 1500ms")]);
    expect(&run, "cpu_wait");
    assert!(run.job().verdict.text.contains("quota stopped it"));
}

#[test]
fn a_sleeper_is_idle_and_a_moment_is_unknown() {
    require_root!();
    for (command, bottleneck) in [("sleep 1", "idle"), ("true", "unknown")] {
        expect(&Run::of(&mut trident(&format!("--format json -- {command}"))), bottleneck);
    }
}

#[test]
fn four_stages_are_cut_within_two_intervals_live_and_in_a_report() {
    require_root!();
    let (cgroup, folder) = (Cgroup::unique(), Folder::new());
    let file = folder.path("stages.trident");
    let work = Workload::held_in(&cgroup, &format!("--urgent stages {} 2s", slow_server()));
    let run = watch(&cgroup, &format!("-o {}", file.display()), vec![work]);
    let report = succeed(trident("report --format json").arg(&file));
    let report: Report = serde_json::from_str(&report).unwrap();

    let names = |job: &Job| -> Vec<_> {
        job.phases.iter().map(|phase| phase.verdict.bottleneck.clone()).collect()
    };
    for job in [run.job(), report.only_job()] {
        let lengths: Vec<_> = job.phases.iter().map(|phase| phase.seconds).collect();
        figure!("{:?} for {lengths:.2?} s", names(job));
        let [first, _, third, fourth] = &names(job)[..] else { panic!("{:#?}", job.phases) };
        assert_eq!([first, third, fourth], ["remote_io", "idle", "lock_wait"]);
        for stage in 1..4 {
            let end: f64 = lengths[..stage].iter().sum();
            assert!((end - 2.0 * stage as f64).abs() <= 2.0 * INTERVAL, "{lengths:?}");
        }
    }
    assert_eq!(run.intervals[3].only_job().verdict.bottleneck, "remote_io");
}

#[test]
#[ignore = "slow"]
fn a_steady_job_is_one_phase() {
    require_root!();
    let run = run("spin 5s");
    assert_eq!(run.job().phases.len(), 1, "{:#?}", run.job().phases);
}
