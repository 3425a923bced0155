//! Signals reach a COMMAND as they would without the collector, and none costs the summary.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::Command;

use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
use rustix::process::{Pid, Signal, kill_process_group};
use trident_tests::json::Report;
use trident_tests::{
    Cgroup, Collector, Folder, NOBODY, Process, Run, log_skip, require_root, set_mode, trident,
    wait_until, workload_path,
};

use crate::confined;

/// Copies of the programs that any user can run, and a folder `out` that any user can write.
pub struct Fixture(Folder);

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self(confined::public_copy());
        fixture.0.install(&workload_path(), "workload");
        fs::create_dir(fixture.path("out")).unwrap();
        set_mode(fixture.path("out"), 0o1777);
        fixture
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    /// The ways to start the collector, up to its COMMAND: as root, without root, and under sudo.
    pub fn ways(&self) -> Vec<String> {
        let mut ways = vec![
            "env -u SUDO_UID".to_owned(),
            format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"),
        ];
        if Command::new("sudo").args(["-n", "true"]).output().is_ok_and(|run| run.status.success())
        {
            ways.push(format!("sudo -n env SUDO_UID={NOBODY} SUDO_GID={NOBODY}"));
        } else {
            log_skip(format_args!("the cases under sudo, which root cannot run here"));
        }
        let (program, summary) = (self.path("trident-bpf"), self.path("out/summary"));
        let rest = format!("{} -q --summary {} --", program.display(), summary.display());
        ways.iter().map(|way| format!("{way} {rest}")).collect()
    }

    /// Starts the command in a new session, with no signal ignored.
    fn start(&self, way: &str, command: &[&str]) -> Process {
        let mut all = Command::new("setsid");
        all.args(["env", "--default-signal"]).args(way.split(' ')).args(command);
        Process::spawn(all.current_dir(self.path("out")))
    }

    /// Returns the summary, which must be complete, and removes its file.
    #[track_caller]
    pub fn take_summary(&self) -> Report {
        let text = fs::read_to_string(self.path("out/summary")).unwrap();
        fs::remove_file(self.path("out/summary")).unwrap();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
    }
}

#[expect(unsafe_code, reason = "no library has the real-time signals")]
pub fn kill(pid: i32, number: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(pid, number) }, 0);
}

#[expect(unsafe_code, reason = "no library has sigqueue")]
fn queue(pid: i32, number: i32, value: usize) {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(value) };
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::sigqueue(pid, number, value) }, 0);
}

/// The process's state, as `ps` shows it.
pub fn state(pid: i32) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

/// `pid` and all its descendants, parents first.
fn family(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let lists = lists.collect::<String>();
    let below = lists.split_whitespace().flat_map(|child| family(child.parse().unwrap()));
    [pid].into_iter().chain(below).collect()
}

/// A process group that is killed if the test fails, as some of its members may be stopped.
struct Group(i32);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = Pid::from_raw(self.0).filter(|_| std::thread::panicking()) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

/// A command that prints the signals that it receives.
struct Listener {
    _group: Group,
    process: Process,
    /// The first process, which leads the group: the collector, or sudo.
    top: i32,
    collector: i32,
    command: i32,
    expected: Vec<String>,
}

impl Listener {
    fn start(fixture: &Fixture, way: &str, before: &[&str]) -> Self {
        let process = fixture.start(way, &[before, &["../workload", "signals"]].concat());
        process.wait_for("being ready", || process.stdout().contains('\n'));
        let ids = process.stdout();
        let ids: Vec<_> = ids.split_whitespace().flat_map(str::parse).collect();
        let top = process.pid().cast_signed();
        let (command, collector) = (ids[0], ids[1]);
        Self { _group: Group(top), process, top, command, collector, expected: Vec::new() }
    }

    fn received(&self) -> Vec<String> {
        self.process.stdout().lines().skip(1).map(str::to_owned).collect()
    }

    #[track_caller]
    fn receives(&mut self, signal: impl std::fmt::Display) {
        self.expected.push(signal.to_string());
        self.process.wait_for("a signal", || self.received().len() >= self.expected.len());
        assert_eq!(self.received(), self.expected);
    }

    /// Checks that no further signal arrived. Signals are forwarded in order, so a duplicate would
    /// come before this SIGTERM.
    #[track_caller]
    fn receives_no_more(self, fixture: &Fixture) {
        kill(self.top, SIGTERM);
        self.process.wait_for("an exit", || self.process.has_ended());
        assert_eq!(self.received(), self.expected);
        self.process.wait().expect_status(7);
        let summary = fixture.take_summary();
        // The collector's own helper processes are no part of the job.
        let pid = Some(self.command.cast_unsigned());
        let tasks = &summary.only_job().tasks;
        assert!(tasks.iter().all(|task| task.bucket || task.pid == pid), "{tasks:?}");
    }
}

#[test]
fn a_signal_sent_to_the_group_or_to_every_process_arrives_once() {
    require_root!();
    let fixture = Fixture::new();
    for way in fixture.ways() {
        let mut listener = Listener::start(&fixture, &way, &[]);
        for number in [SIGUSR1, SIGINT, SIGQUIT] {
            kill(-listener.top, number);
            listener.receives(number);
        }
        let mut all = family(listener.top);
        for number in [SIGUSR2, SIGHUP] {
            for pid in &all {
                kill(*pid, number);
            }
            listener.receives(number);
            all.reverse();
        }
        listener.receives_no_more(&fixture);
    }
}

#[test]
fn signals_in_quick_succession_arrive_once_each() {
    require_root!();
    let fixture = Fixture::new();
    let mut listener = Listener::start(&fixture, &fixture.ways()[0], &[]);
    for _ in 0..20 {
        kill(-listener.top, SIGUSR1);
        listener.receives(SIGUSR1);
    }
    // Real-time signals are queued, and never merged.
    let number = libc::SIGRTMIN();
    for target in [-listener.top, listener.top].repeat(50) {
        kill(target, number);
    }
    listener.expected.extend(vec![number.to_string(); 99]);
    listener.receives(number);
    listener.receives_no_more(&fixture);
}

#[test]
fn any_signal_sent_to_the_collector_alone_is_passed_on_once_with_its_value() {
    require_root!();
    let fixture = Fixture::new();
    let uncatchable = [libc::SIGKILL, libc::SIGSTOP];
    let numbers = (1..32).filter(|number| !uncatchable.contains(number) && *number != SIGTERM);
    for way in fixture.ways() {
        let mut listener = Listener::start(&fixture, &way, &[]);
        for number in numbers.clone().chain([libc::SIGRTMIN(), libc::SIGRTMAX()]) {
            kill(listener.collector, number);
            listener.receives(number);
        }
        let (number, value) = (libc::SIGRTMIN() + 3, 0x1234_5678_9abc);
        queue(listener.collector, number, value);
        listener.receives(format!("{number}={value}"));
        listener.receives_no_more(&fixture);
    }
}

#[test]
fn a_command_that_makes_a_group_of_its_own_gets_each_once() {
    require_root!();
    let fixture = Fixture::new();
    let mut listener = Listener::start(&fixture, &fixture.ways()[0], &["setsid"]);
    kill(-listener.top, SIGUSR1);
    listener.receives(SIGUSR1);
    for pid in family(listener.top) {
        kill(pid, SIGUSR2);
    }
    listener.receives(SIGUSR2);
    kill(listener.top, SIGHUP);
    listener.receives(SIGHUP);
    listener.receives_no_more(&fixture);
}

#[test]
fn the_collector_stops_and_goes_on_with_a_command_that_is_signalled_by_its_own_pid() {
    require_root!();
    let fixture = Fixture::new();
    for way in &fixture.ways()[..2] {
        let mut listener = Listener::start(&fixture, way, &[]);
        for continued in [listener.command, listener.collector, -listener.top] {
            kill(listener.command, libc::SIGSTOP);
            wait_until("the collector to stop", || state(listener.collector) == 'T');
            kill(continued, SIGCONT);
            listener.receives(SIGCONT);
            wait_until("the collector to go on", || state(listener.collector) != 'T');
        }
        kill(listener.command, libc::SIGSTOP);
        wait_until("the collector to stop", || state(listener.collector) == 'T');
        kill(listener.command, libc::SIGKILL);
        assert_eq!(listener.process.wait().status.signal(), Some(libc::SIGKILL));
        fixture.take_summary();
    }
}

#[test]
fn the_collector_ends_by_the_commands_signal_after_the_summary_and_without_a_core() {
    require_root!();
    let fixture = Fixture::new();
    for way in fixture.ways() {
        for number in [SIGINT, libc::SIGSEGV, libc::SIGKILL, libc::SIGPIPE, libc::SIGRTMAX()] {
            let script = format!("ulimit -c 0; kill -{number} $$");
            let way = format!("prlimit --core=unlimited {way}");
            let status = fixture.start(&way, &["sh", "-c", &script]).wait().status;
            assert_eq!((status.signal(), status.core_dumped()), (Some(number), false), "{way}");
            fixture.take_summary();
        }
    }
}

#[test]
fn nothing_but_the_command_outlives_a_killed_collector() {
    require_root!();
    let fixture = Fixture::new();
    let listener = Listener::start(&fixture, &fixture.ways()[0], &[]);
    let all = family(listener.top);
    kill(listener.top, libc::SIGKILL);
    let runs = |pid: &i32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| !it.is_empty());
    wait_until("the others to end", || all.iter().copied().filter(runs).eq([listener.command]));
    kill(listener.command, SIGTERM);
}

#[test]
fn the_command_keeps_its_group_and_the_signals_that_were_blocked_or_ignored() {
    require_root!();
    let fixture = Fixture::new();
    let look = ["grep", "-hE", "^(SigBlk|SigIgn|NSpgid|NSsid)", "/proc/self/status"];
    let altered = "--ignore-signal=HUP,INT,PIPE,CHLD,TSTP,RTMIN+1 --block-signal=USR1,TERM,RTMAX";
    let output = |words: String| {
        let mut command = Command::new("env");
        let seen = Process::run(command.args(words.split_whitespace()).args(look));
        seen.expect_status(0).stdout
    };
    for way in &fixture.ways()[..2] {
        for options in ["--default-signal", altered] {
            assert_eq!(output(format!("{options} {way}")), output(options.to_owned()));
            fixture.take_summary();
        }
    }
}

#[test]
fn another_target_gets_its_summary_before_any_signal_ends_the_collector() {
    require_root!();
    let cgroup = Cgroup::unique();
    let start = |options: &str| {
        let mut watch = trident("--format json -I 20ms --cgroup");
        let mut command = confined::under(&["env", options], watch.arg(cgroup.dir()));
        Collector::spawn(command.process_group(0))
    };
    for number in [SIGALRM, SIGXCPU, SIGUSR1, SIGQUIT, libc::SIGPROF, libc::SIGRTMIN()] {
        let collector = start("--default-signal");
        kill(collector.process().pid().cast_signed(), number);
        let ended = collector.into_process().wait();
        assert_eq!(ended.status.signal(), Some(number));
        Run::parse(&ended.stdout);
    }
    let collector = start("--ignore-signal=HUP,USR1");
    for number in [SIGHUP, SIGUSR1, libc::SIGWINCH, libc::SIGPIPE] {
        kill(collector.process().pid().cast_signed(), number);
    }
    collector.wait_intervals(5);
    collector.stop();
}
