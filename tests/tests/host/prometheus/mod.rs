//! `--listen`.

mod dashboard;
mod server;
mod token;

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use server::shipped;
use trident_tests::{
    Cgroup, Folder, Process, Workload, check, require_root, skip, succeed, trident, wait_until,
};

pub use server::{Prometheus, free_port, get, programs, token_file};

/// A collector that listens.
struct Served {
    process: Process,
    port: u16,
    _token: tempfile::NamedTempFile,
}

impl Served {
    fn start(words: &str) -> Self {
        let port = free_port();
        Self::on(port, &format!("-I 200ms --listen {port} {words}"))
    }

    fn on(port: u16, words: &str) -> Self {
        let token = token_file();
        let mut command = trident(&format!("--quiet {words} --listen-token"));
        let process = Process::spawn(command.arg(token.path()));
        process.wait_for("a page", || get(port, "/metrics").is_ok_and(|got| got.0 == 200));
        Self { process, port, _token: token }
    }

    fn page(&self) -> String {
        let (status, page) = get(self.port, "/metrics").unwrap();
        assert_eq!(status, 200, "{page}");
        page
    }

    fn value(&self, series: &str) -> Option<f64> {
        self.page().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    /// The collector's CPU seconds and resident bytes, as the kernel counts them.
    fn cost(&self) -> (f64, f64) {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.pid())).unwrap();
        let field = |n: usize| stat.split(' ').nth(n - 1).unwrap().parse::<f64>().unwrap();
        let tick = rustix::param::clock_ticks_per_second() as f64;
        ((field(14) + field(15)) / tick, field(24) * rustix::param::page_size() as f64)
    }
}

#[test]
fn promtool_accepts_the_page_whatever_a_job_is_called_and_the_rules() {
    require_root!();
    let Some(programs) = programs() else { skip!("TRIDENT_PROMETHEUS is not set") };
    let top = Cgroup::unique();
    let _job = top.child("a\"b\\c{d}\u{1b}[0m");
    for by in ["job", "user"] {
        let pattern = format!("{}/(?<user>(?<id>[^/]+))", top.name());
        let served = Served::start(&format!("--jobs --job-pattern {pattern} --listen-by {by}"));
        wait_until("the job's series", || served.page().contains(r#"a\"b\\c{d}\\u{1b}[0m"} 0"#));
        let mut promtool = Command::new(programs.join("promtool"));
        let mut checking = Process::spawn(promtool.args(["check", "metrics"]));
        checking.write(&served.page());
        checking.finish();
    }
    let mut promtool = Command::new(programs.join("promtool"));
    succeed(promtool.args(["check", "rules"]).arg(shipped("rules.yml")));
}

#[test]
fn clients_that_stall_or_flood_keep_nobody_out_and_get_one_snapshot_a_second() {
    require_root!();
    let cgroup = Cgroup::unique();
    let job = Workload::held_in(&cgroup, "faults 5000");
    let served = Served::start(&format!("--cgroup {}", cgroup.dir()));
    let connect = || TcpStream::connect(("127.0.0.1", served.port)).unwrap();
    let mut stalled: Vec<_> = (0..100).map(|_| connect()).collect();
    stalled[99].write_all(b"GET /metr").unwrap();
    connect().write_all(b"\0\xff not HTTP\r\n\r\n").unwrap();
    let faults = job.finish().faults();

    let (began, mut pages) = (Instant::now(), BTreeSet::new());
    wait_until("four pages", || pages.insert(served.page()) && pages.len() == 4);
    // The first page may be older than `began`.
    assert!(began.elapsed() >= Duration::from_secs(2));
    let counted =
        served.value(&format!("trident_job_page_faults_total{{name={:?}}}", cgroup.name()));
    check::within("faults", counted.unwrap(), faults as f64, 0.0);
    stalled[0].set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0, "the oldest connection is closed");
    assert_eq!(get(served.port, "/elsewhere").unwrap().0, 404);
    served.process.signal(Signal::TERM);
    served.process.wait().expect_status(0);
}

#[test]
fn a_reload_moves_the_port_and_keeps_the_counters_and_a_taken_port_changes_nothing() {
    require_root!();
    let (cgroup, folder) = (Cgroup::unique(), Folder::new());
    let job = Workload::held_in(&cgroup, "faults 5000");
    let (config, first) = (folder.path("config.toml"), free_port());
    fs::write(&config, format!("listen = {first}")).unwrap();
    let words = format!("-I 100ms --cgroup {} --config {}", cgroup.dir(), config.display());
    let mut served = Served::on(first, &words);
    let faults = job.finish().faults() as f64;

    let (second, summaries) = (free_port(), folder.path("summaries"));
    let text =
        format!("listen = {second}\nlisten-by = 'user'\nsummary-dir = '{}'", summaries.display());
    fs::write(&config, text).unwrap();
    served.process.signal(Signal::HUP);
    wait_until("the new port", || get(second, "/").is_ok());
    served.port = second;
    wait_until("the counts", || served.value("trident_all_jobs_page_faults_total") == Some(faults));
    assert!(!served.page().contains("trident_job_"));
    assert!(get(first, "/").is_err());
    wait_until("a summary", || fs::read_dir(summaries.join("0")).is_ok_and(|all| all.count() >= 2));

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    fs::write(&config, format!("listen = '{}'", taken.local_addr().unwrap())).unwrap();
    served.process.signal(Signal::HUP);
    wait_until("the note", || served.page().contains("reload_failed"));
}

#[test]
fn a_port_that_is_taken_or_no_port_is_refused_with_the_reason() {
    require_root!();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let ended = Process::run(&mut trident(&format!("--all --listen {}", address.port())));
    ended.expect_error(1, &format!("cannot listen on {address}: Address already in use"));
    Process::run(&mut trident("--all --listen 99999")).expect_error(2, "give a port");
}
