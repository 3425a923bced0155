//! What a blocked thread is said to wait for.

use std::fs;
use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{Cgroup, Collector, Folder, Process, Run, check, require_root, skip, trident};

/// Each program waits for 0.5 s, and this much of it must be of the right kind.
const MIN_WAIT_NS: i64 = 400_000_000;
const KINDS: [&str; 4] = ["disk", "remote-file", "socket", "lock"];

struct Programs(Folder);

impl Programs {
    fn build(names: &[&str]) -> Self {
        let folder = Folder::new();
        for name in names {
            folder.build_c(name, "-O2 -Wall -Wextra -Werror");
        }
        Self(folder)
    }

    /// The kinds of wait in which `waits WORDS` spends its half second, or else `sleep`.
    fn kinds(&self, wrapper: &[&str], words: &str) -> Vec<&'static str> {
        let inner = trident(&format!("--format json -- ./waits {words}"));
        let mut command = crate::confined::under(&[&["env"], wrapper].concat(), &inner);
        let run = Run::of(command.current_dir(&self.0));
        let matches = |kind: &&str| run.job().count(&format!("{kind}-wait-time")) > MIN_WAIT_NS;
        let kinds: Vec<_> = KINDS.into_iter().filter(matches).collect();
        let slept = run.job().count("sleep-time") > MIN_WAIT_NS;
        if kinds.is_empty() && slept { vec!["sleep"] } else { kinds }
    }
}

#[test]
#[ignore = "slow"]
fn a_connection_is_found_anywhere_in_a_set_of_descriptors() {
    require_root!();
    let programs = Programs::build(&["waits"]);
    for call in ["poll", "select", "epoll", "nested"] {
        for place in [4, 150, 299] {
            assert_eq!(programs.kinds(&[], &format!("{call} {place} connection")), ["socket"]);
        }
        assert_eq!(programs.kinds(&[], &format!("{call} 0 pipe")), ["sleep"], "{call}");
        assert_eq!(programs.kinds(&[], &format!("{call} 0 listener")), ["sleep"], "{call}");
    }
}

#[test]
fn the_calls_of_a_32_bit_program_are_told_apart() {
    require_root!();
    let programs = Programs::build(&["waits"]);
    let runs = |mut command: Command| command.args(["32-bit", "futex"]).status().unwrap().success();
    if !cfg!(target_arch = "x86_64") || !runs(Command::new(programs.0.path("waits"))) {
        skip!("this kernel takes no calls of 32-bit x86");
    }
    assert_eq!(programs.kinds(&[], "32-bit futex"), ["lock"]);
    assert_eq!(programs.kinds(&[], "32-bit recv"), ["socket"]);
}

#[test]
fn a_wait_that_follows_a_storm_has_its_own_kind() {
    require_root!();
    let cpu = trident_tests::allowed_cpus()[0].to_string();
    assert_eq!(Programs::build(&["waits"]).kinds(&["taskset", "-c", &cpu], "storm"), ["socket"]);
}

#[test]
fn a_thread_that_is_stopped_within_a_call_is_asleep() {
    require_root!();
    assert_eq!(Programs::build(&["waits"]).kinds(&[], "stop"), ["sleep"]);
}

#[test]
fn a_wait_for_the_pages_of_a_remote_file_is_not_for_a_disk() {
    require_root!();
    if fs::File::open("/dev/fuse").is_err() {
        skip!("FUSE cannot be used here");
    }
    let programs = Programs::build(&["waits", "slow_files"]);
    let mut server = Command::new("unshare");
    server.args(["--mount", "sh", "-c", "mkdir slow && exec ./slow_files slow"]);
    let server = Process::spawn(server.current_dir(&programs.0));
    server.wait_for("its mount", || !server.stdout().is_empty());
    for way in ["fault", "populate", "sendfile"] {
        let words = format!("{way} /proc/{}/cwd/slow/{way}", server.pid());
        assert_eq!(programs.kinds(&[], &words), ["remote-file"], "{way}");
    }
}

#[test]
fn waits_that_began_before_the_run_count_from_its_start_with_a_slot_or_without() {
    require_root!();
    let (file, cgroup) = (tempfile::NamedTempFile::new().unwrap(), Cgroup::unique());
    file.as_file().lock().unwrap();
    let jobs = [(); 3].map(|()| {
        let job = Process::spawn(Command::new("flock").arg(file.path()).arg("true"));
        let is_queued =
            |line: &str| line.contains("->") && line.contains(&format!(" {} ", job.pid()));
        job.wait_for("its wait", || {
            fs::read_to_string("/proc/locks").unwrap().lines().any(is_queued)
        });
        cgroup.add(job.pid());
        job
    });
    for options in ["", "--max-tasks 1"] {
        let run = Collector::watch(&cgroup, &format!("-I 500ms -d 2s {options}")).finish();
        let waited = |job: &Job| job.count("lock-wait-time") as f64 / 1e9;
        assert!(waited(run.intervals[0].only_job()) > 1.0, "it shows before it ends");
        check::within("the waits", waited(run.job()), 3.0 * run.summary.seconds, 0.05);
    }
    drop(jobs);
}

#[test]
fn a_wait_in_io_uring_that_is_not_for_a_disk_is_not_called_so() {
    require_root!();
    let programs = Programs::build(&["waits"]);
    if !Command::new(programs.0.path("waits")).arg("io_uring").status().unwrap().success() {
        skip!("io_uring cannot be used here");
    }
    assert_eq!(programs.kinds(&[], "io_uring"), ["sleep"]);
}

#[test]
fn a_job_that_hangs_in_select_is_found_to_wait_for_the_network() {
    require_root!();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!(
        "exec 3<>/dev/tcp/127.0.0.1/{}; read -t 600 -u 3",
        server.local_addr().unwrap().port()
    );
    let job = Process::spawn(Command::new("bash").args(["-c", &script]));
    let _connection = server.accept().unwrap();
    let wchan = format!("/proc/{}/wchan", job.pid());
    let is_selecting =
        || ["select", "poll"].iter().any(|name| fs::read_to_string(&wchan).unwrap().contains(name));
    job.wait_for("its wait", is_selecting);
    let run = Collector::start(&format!("--pid {} -d 1s", job.pid())).finish();
    let waited = run.job().count("socket-wait-time") as f64 / 1e9;
    check::within("its wait", waited, run.summary.seconds, 0.05);
}
