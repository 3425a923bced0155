//! A batch node with the package installed, as its administrator and its users see it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use trident_tests::json::{Job, Line};
use trident_tests::{Cgroup, Ended, Process, figure, succeed, wait_until};

pub const OWNER: &str = "owner";
pub const NEIGHBOUR: &str = "neighbour";
pub const SUMMARIES: &str = "/var/lib/trident-bpf/summaries";

/// `CHOWN`, `DAC_READ_SEARCH`, `SETGID`, `SETUID`, `SYS_PTRACE`, `PERFMON` and `BPF`.
pub const CAPABILITIES: u64 = 1 | 1 << 2 | 1 << 6 | 1 << 7 | 1 << 19 | 1 << 38 | 1 << 39;
pub const SYS_ADMIN: u64 = 1 << 21;

/// Runs a line of shell that must succeed, and returns its output.
#[track_caller]
pub fn as_root(script: &str) -> String {
    succeed(Command::new("sh").args(["-ec", script])).trim().into()
}

pub fn as_user(user: &str, script: &str) -> Ended {
    let mut command = Command::new("setpriv");
    command.args(["--reuid", user, "--regid", user, "--init-groups", "--reset-env"]);
    Process::run(command.args(["sh", "-ec", script]).current_dir(home(user)))
}

pub fn home(user: &str) -> PathBuf {
    Path::new("/home").join(user)
}

pub fn uid(user: &str) -> u32 {
    home(user).metadata().expect("the user has a home").uid()
}

pub fn property(name: &str) -> String {
    as_root(&format!("systemctl show --value --property {name} trident-bpf"))
}

/// Installs the package, which must be enough to start the service.
pub fn install() {
    crate::require_guest();
    if !Path::new("/usr/bin/trident-bpf").exists() {
        figure!("Linux {}", as_root("uname -r; systemctl --version | head -1").replace('\n', ", "));
        as_root("dpkg --install /root/trident-bpf.deb");
    }
    assert_eq!(property("ActiveState"), "active", "{}", as_root("journalctl -u trident-bpf"));
}

/// Installs the package, and then drops `CAP_SYS_ADMIN` as the manual describes.
pub fn install_without_sys_admin() {
    install();
    if !Path::new("/etc/systemd/system/trident-bpf.service.d/sys-admin.conf").exists() {
        as_root(
            "sysctl kernel.perf_event_paranoid=2
             install -D -m 644 /dev/null /etc/systemd/system/trident-bpf.service.d/sys-admin.conf
             systemctl daemon-reload; systemctl restart trident-bpf",
        );
    }
    holds_only(CAPABILITIES);
}

#[track_caller]
pub fn holds_only(capabilities: u64) {
    let status = as_root(&format!("cat /proc/{}/status", property("MainPID")));
    for line in [&format!("CapEff:\t{capabilities:016x}"), "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "no {line} in {status}");
    }
}

/// Follows the kernel's account of a cgroup's CPU time, in seconds, until the cgroup is removed.
pub fn last_cpu_time(folder: PathBuf) -> JoinHandle<f64> {
    let read = move || Cgroup::cpu_seconds_of(&folder);
    thread::spawn(move || {
        let mut last = read().expect("the cgroup is there");
        while let Some(seconds) = read() {
            last = seconds;
            thread::sleep(Duration::from_millis(40));
        }
        last
    })
}

/// Waits for a line that a job writes.
pub fn written(file: &Path) -> String {
    let mut text = String::new();
    wait_until(&file.display().to_string(), || {
        text = fs::read_to_string(file).unwrap_or_default();
        text.ends_with('\n')
    });
    text
}

/// Returns an ended job's summary, after checking that `user` can read each of its files and
/// `other` none.
pub fn private_summary(id: &str, user: &str, other: &str) -> Job {
    let report = format!("trident-bpf report --job {id}");
    let json = as_user(user, &format!("{report} --wait 100s --format json")).expect_status(0);
    let folder = format!("{SUMMARIES}/{}", uid(user));
    let file = as_user(user, &format!("cat {folder}/{id}.node.*.json")).expect_status(0);
    let [reported, kept] = [json, file].map(|ended| only_job(&ended.stdout));
    assert_eq!((reported.faults(), &reported.id), (kept.faults(), &kept.id));
    assert!(kept.end.is_some(), "{kept:?}");
    assert_eq!((kept.id.as_deref(), kept.user.as_deref()), (Some(id), Some(user)));
    assert_eq!(kept.uid, Some(uid(user)));

    let refused = as_user(other, &report).expect_status(1);
    assert!(refused.stdout.is_empty() && refused.stderr.contains("no summary"), "{refused:?}");
    let files = as_root(&format!("ls {folder}/{id}.node.*"));
    assert_eq!(files.lines().count(), 3, "{files}");
    for file in files.lines() {
        as_user(other, &format!("cat {file}")).expect_error(1, "Permission denied");
    }
    reported
}

fn only_job(lines: &str) -> Job {
    let last = lines.lines().last().expect("some output");
    let Line::Summary(mut summary) = serde_json::from_str(last).expect(last) else {
        panic!("no summary: {last}")
    };
    assert_eq!(summary.jobs.len(), 1, "{last}");
    summary.jobs.remove(0)
}

/// Checks that `counted` is one fault for each page, plus those of starting at most `programs`
/// programs.
#[track_caller]
pub fn pages_and_programs(what: &str, counted: i64, pages: i64, programs: i64) {
    figure!("{what}: {counted} faults for {pages} pages");
    assert!((pages..pages + programs * 250).contains(&counted), "{what}");
}
