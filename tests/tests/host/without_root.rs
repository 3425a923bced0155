//! A command that is run by a user without privilege.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use trident_tests::{
    Collector, Folder, Hierarchy, NOBODY, Process, Run, check, require_root, skip, workload_path,
};

use crate::confined::{self, public_copy_with};

/// Runs a command line that includes a collector, as `nobody` in `folder`.
fn run_in(folder: &Folder, words: &str, status: i32) -> (Run, String) {
    let mut command = Command::new("env");
    command.args(words.split_whitespace()).uid(NOBODY).gid(NOBODY).current_dir(folder);
    let ended = Process::run(&mut command).expect_status(status);
    (Run::parse(&ended.stderr), ended.stdout)
}

/// Runs a script under the collector as `nobody`, who has the workload as `$WORK`.
fn run(options: &str, script: &str) -> (Run, String) {
    let folder = confined::public_copy();
    folder.install(&workload_path(), "workload");
    let mut command = confined::as_nobody(&folder, options);
    command
        .args(["--format", "json", "--", "sh", "-c", script])
        .env("WORK", folder.path("workload"));
    let ended = Process::run(&mut command).expect_status(7);
    (Run::parse(&ended.stderr), ended.stdout)
}

fn paranoia() -> i32 {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    level.trim().parse().unwrap()
}

#[test]
fn beside_the_service_it_counts_children_and_orphans_and_says_what_is_missing() {
    require_root!();
    let service = Collector::start("--jobs --per job --spare-counters 2");
    let script =
        r#"("$WORK" faults 20000 &); "$WORK" spin 600ms; "$WORK" faults 30000; times; exit 7"#;
    let (run, times) = run("-I 100ms", script);
    service.stop();

    let job = run.job();
    assert!((50_000..52_000).contains(&job.faults()), "{job:?}");
    // The shell's second line is its children's user and system time, without the orphan's.
    let seconds = |word: &str| word[2..word.len() - 1].parse::<f64>().unwrap();
    let waited_for: f64 = times.lines().nth(1).unwrap().split(' ').map(seconds).sum();
    assert!((waited_for..waited_for + 0.5).contains(&job.cpu_seconds), "{times} {job:?}");
    assert!(job.tasks.iter().any(|task| task.comm == "workload" && task.cpu_seconds > 0.0));
    assert_eq!(job.metrics["lock_wait_seconds"], None);
    assert!(run.summary.note("unprivileged").is_some_and(|text| text.contains("sudo")));
    check::adds_up(&run);
}

#[test]
fn perf_events_are_inherited_and_narrowed_to_user_mode() {
    require_root!();
    if paranoia() != 2 {
        skip!("perf_event_paranoid is not 2 here");
    }
    let (run, _) = run("-e minor-faults", r#""$WORK" faults 5000; "$WORK" faults 4000; exit 7"#);
    let counted = run.job().count("minor-faults:u");
    assert!((9000..10_000).contains(&counted), "{counted}");
}

#[test]
#[ignore = "slow"]
fn children_that_nobody_reaps_are_counted() {
    require_root!();
    let folder = public_copy_with("unreaped");
    for refusal in ["", "./unreaped without-perf"] {
        for way in ["ignore", "nowait"] {
            let words = format!("{refusal} ./trident-bpf --format json -- ./unreaped {way} 3 500");
            let (run, _) = run_in(&folder, &words, 7);
            check::within(&format!("{way} {refusal}"), run.job().cpu_seconds, 1.5, 0.1);
            check::adds_up(&run);
        }
    }
}

#[test]
fn unreaped_children_that_no_poll_sees_are_counted_by_perf() {
    require_root!();
    if paranoia() > 2 {
        skip!("perf_event_paranoid allows a user no events here");
    }
    let words = "./trident-bpf --format json -- ./unreaped ignore 100 2";
    let (run, _) = run_in(&public_copy_with("unreaped"), words, 7);
    assert!(run.job().cpu_seconds >= 0.2, "{:?}", run.job());
}

#[test]
fn what_unreaped_children_take_with_them_is_never_exact_nor_idleness() {
    require_root!();
    let folder = public_copy_with("unreaped");
    let mut cases = vec![("", "ignore"), ("./unreaped without-perf", "ignore")];
    cases.extend((paranoia() <= 2).then_some(("", "nowait")));
    for (refusal, way) in cases {
        let words = format!("{refusal} ./trident-bpf --format json -- ./unreaped {way} 30 write");
        let (run, _) = run_in(&folder, &words, 7);
        let (job, quality) = (run.job(), &run.summary.quality);
        let counted = job.counters["disk-write-bytes"];
        assert!(counted != Some(0) && job.metrics["disk_wait_seconds"] != Some(0.0), "{job:?}");
        assert_eq!(job.estimates.contains_key("disk-write-bytes"), counted.is_some());
        for name in ["disk-write-bytes", "disk_write_bytes_per_second", "disk_wait_seconds"] {
            let has_value = job.metrics.get(name).map_or(counted.is_some(), Option::is_some);
            let reason = quality[if has_value { "estimated" } else { "absent" }][name].as_str();
            assert!(reason.is_some_and(|it| it.contains("nobody reaped")), "{name}: {quality}");
        }
        // Without perf events, nothing bounds the memory of children that no poll saw.
        assert!(refusal.is_empty() || quality["estimated"]["memory_peak_max_bytes"].is_string());
        assert_ne!(job.verdict.bottleneck, "idle", "{words}");
        check::adds_up(&run);
    }
}

#[test]
fn a_cgroup_that_has_only_the_command_gives_the_bytes_of_its_unreaped_children() {
    require_root!();
    let folder = public_copy_with("unreaped");
    let cgroup = Hierarchy::v1("blkio").unwrap_or_else(Hierarchy::usual).cgroup();
    let inside = |script: &str| {
        let script = format!("echo $$ > {}/cgroup.procs; {script}", cgroup.dir());
        Process::run(Command::new("sh").args(["-c", &script]).current_dir(&folder))
    };
    let accounts = "blkio.throttle.io_service_bytes_recursive io.stat";
    let probe =
        format!("./unreaped reap 1 write; cd {}; grep -sE 'Write|wbytes' {accounts}", cgroup.dir());
    if inside(&probe).stdout.is_empty() {
        skip!("a cgroup does not count the writing of temporary files here");
    }
    let user = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups");
    let written = |before: &str, children: u32| {
        let command = format!("./trident-bpf --format json -- ./unreaped ignore {children} write");
        let ended = inside(&format!("{before} exec {user} {command}")).expect_status(7);
        let run = Run::parse(&ended.stderr);
        run.job().estimates.get("disk-write-bytes").copied().flatten().unwrap_or(0.0)
            / f64::from(4 << 20)
    };
    check::within("blocks written", written("", 20), 20.0, 0.1);
    // Another process's writing is not the command's.
    let blocks = written("./unreaped reap 40 write &", 5);
    assert!(blocks < 5.5, "{blocks}");
}

#[test]
fn children_that_are_reaped_stay_exact_however_many_end_during_a_reading() {
    require_root!();
    let script = "for _ in 1 2 3; do seq 150 | xargs -n1 true & done; (true &); wait; exit 7";
    let (run, _) = run("-I 10ms", script);
    assert!(run.job().counters["disk-write-bytes"].is_some(), "{:?}", run.job().counters);
    assert!(run.job().estimates.is_empty(), "{:?}", run.job().estimates);
}

#[test]
fn switches_of_unreaped_children_are_counted_where_the_kernel_may_be() {
    require_root!();
    let folder = public_copy_with("unreaped");
    let switches = |capabilities: &str| {
        let words = format!(
            "--reuid={NOBODY} --regid={NOBODY} --clear-groups {capabilities} \
             ./trident-bpf --format json -- ./unreaped ignore 30 nap"
        );
        let mut command = Command::new("setpriv");
        let ended = Process::run(command.args(words.split_whitespace()).current_dir(&folder));
        let run = Run::parse(&ended.expect_status(7).stderr);
        (run.job().count("context-switches"), run.job().estimates.contains_key("context-switches"))
    };
    // Each child sleeps 20 times. The capability does what perf_event_paranoid=1 would.
    let (counted, is_estimate) = switches("--inh-caps=+perfmon --ambient-caps=+perfmon");
    assert!(counted >= 600 && !is_estimate, "{counted}");
    let (counted, is_estimate) = switches("");
    assert!(counted >= 600 || is_estimate, "{counted}");
}

#[test]
#[ignore = "slow"]
fn the_peak_does_not_add_up_brief_children_that_follow_each_other() {
    require_root!();
    if paranoia() > 2 {
        skip!("perf_event_paranoid allows a user no events here");
    }
    let folder = public_copy_with("unreaped");
    for way in ["ignore", "reap"] {
        let words = format!("./trident-bpf -I 1h --format json -- ./unreaped {way} 100 fill");
        let (run, _) = run_in(&folder, &words, 7);
        // Each child has one block of 4 MiB. Children between the same two polls may have
        // overlapped.
        let blocks = run.job().metrics["memory_peak_max_bytes"].unwrap() / f64::from(4 << 20);
        assert!((1.0..30.0).contains(&blocks), "{way}: {blocks}");
    }
}

#[test]
fn the_wait_for_a_cpu_of_processes_that_have_exited_is_kept() {
    require_root!();
    let cpu = trident_tests::allowed_cpus()[0];
    let words =
        format!("./trident-bpf -I 1h --format json -- taskset -c {cpu} ./unreaped reap 4 300");
    let (run, printed) = run_in(&public_copy_with("unreaped"), &words, 7);
    let queued: f64 = printed.lines().map(|line| line.parse::<f64>().unwrap() / 1e9).sum();
    check::within("run-queue time", run.job().run_queue_seconds, queued, 0.1);
}

#[test]
fn a_wait_for_the_disk_is_no_sleep() {
    require_root!();
    let folder = confined::public_copy();
    chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    let dd = "timeout 2 dd if=/dev/zero of=file bs=4k oflag=direct,dsync status=none";
    let kind = Process::run(Command::new("stat").args(["-fc", "%T"]).arg(folder.dir())).stdout;
    if kind.trim() == "tmpfs" {
        skip!("temporary files are on no disk here");
    }
    let (run, _) = run_in(&folder, &format!("./trident-bpf --format json -- {dd}"), 124);
    let job = run.job();
    assert!(!job.verdict.text.contains("slept"), "{}", job.verdict.text);
    // Whenever dd could not run, it waited for the disk.
    let disk = job.metrics["disk_wait_seconds"].unwrap();
    let dd = job.tasks.iter().find(|task| task.comm == "dd").unwrap();
    assert!(dd.metrics["disk_wait_seconds"] > Some(0.0));
    let explained = disk + job.cpu_seconds + job.run_queue_seconds;
    assert!(explained > 0.85 * 2.0 && disk < run.summary.seconds, "{job:?}");
    assert!(run.summary.quality["estimated"]["disk_wait_seconds"].is_string());
}

#[test]
fn a_wait_of_unknown_kind_is_neither_the_disks_nor_called_sleep() {
    require_root!();
    let (run, _) = run("", "sleep 2; exit 7");
    let job = run.job();
    assert!(job.metrics["disk_wait_seconds"].unwrap() < 0.5);
    assert!(job.verdict.text.contains("not measured"), "{}", job.verdict.text);
    assert!(!job.verdict.text.contains("slept"), "{}", job.verdict.text);
}
