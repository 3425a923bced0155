//! Who can read an output, what it may replace, and how it gets through a full disk.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use tempfile::TempDir;
use trident_tests::{
    Cgroup, Ended, Planted, Process, Run, Sampled, Workload, check, require_root, trident,
};

use crate::confined::{self, NOBODY};

const PERF: &str = "1.000000000,6,,cycles,10,100.00,,\n";

fn without_umask(folder: &TempDir, words: &str) -> Command {
    let mut run = confined::under(&["sh", "-c", r#"umask 0 && exec "$@""#, "sh"], &trident(words));
    run.current_dir(folder);
    run
}

fn run(folder: &TempDir, words: &str) -> Ended {
    Process::run(&mut without_umask(folder, words))
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// The distinct modes of the file at `path`, or of all the files below it.
fn modes(path: &Path) -> Vec<u32> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.metadata().unwrap().mode() & 0o777];
    };
    let mut all: Vec<_> = entries.flat_map(|entry| modes(&entry.unwrap().path())).collect();
    all.dedup();
    all
}

/// A folder with `run.trident`, which has call stacks, and `perf.txt`.
fn with_recording() -> TempDir {
    let (folder, planted) = (TempDir::new().unwrap(), Planted::new(&[Sampled::ran("main", 5)]));
    fs::copy(planted.path("out.trident"), folder.path().join("run.trident")).unwrap();
    fs::write(folder.path().join("perf.txt"), PERF).unwrap();
    folder
}

#[test]
fn each_file_of_a_run_that_can_hold_anothers_job_is_private_even_an_old_one() {
    require_root!();
    let cgroup = Cgroup::unique();
    let job = Workload::held_in(&cgroup, "faults 1");
    let (pid, cgroup) = (format!("--pid {}", job.pid()), format!("--cgroup {}", cgroup.dir()));
    for target in [&pid, &cgroup, "--all", "--jobs", "-- true"] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("old"), "").unwrap();
        set_mode(&folder.path().join("old"), 0o644);
        let words = format!("-d 10ms --log log --summary old -o run --output-dir days {target}");
        run(&folder, &words).expect_status(0);
        assert_eq!(modes(folder.path()), [0o600], "{target}");
    }
}

#[test]
fn a_users_own_command_goes_by_the_umask_and_root_can_open_the_archive_to_a_group() {
    require_root!();
    let folder = TempDir::new().unwrap();
    let mut own = without_umask(&folder, "--log log -o run -- true");
    Process::run(own.env("SUDO_UID", "65534").env("SUDO_GID", "65534")).expect_status(0);
    assert_eq!(modes(folder.path()), [0o666]);

    let days = folder.path().join("days");
    fs::create_dir(&days).unwrap();
    chown(&days, None, Some(NOBODY)).unwrap();
    set_mode(&days, 0o2750);
    run(&folder, "--all -d 10ms --output-dir days").expect_status(0);
    assert_eq!(modes(&days), [0o640]);
}

#[test]
fn what_is_made_of_a_private_file_is_private() {
    for (source, derived) in [(0o600, 0o600), (0o640, 0o600), (0o644, 0o666)] {
        let folder = with_recording();
        for name in ["run.trident", "perf.txt"] {
            set_mode(&folder.path().join(name), source);
        }
        fs::create_dir(folder.path().join("out")).unwrap();
        for words in [
            "report run.trident --html out/page",
            "export . --to folded -o out/folded",
            "export run.trident --to pprof -o out/pprof",
            "export run.trident --to parquet -o out/parquet",
            "import perf.txt -o out/imported",
        ] {
            run(&folder, words).expect_status(0);
            assert_eq!(modes(&folder.path().join("out")), [derived], "{words}, of {source:o}");
        }
    }
}

#[test]
fn no_output_overwrites_a_recording_by_any_of_its_names() {
    require_root!();
    let folder = with_recording();
    let path = |name: &str| folder.path().join(name);
    let before = fs::read(path("run.trident")).unwrap();
    fs::copy(path("run.trident"), path("input")).unwrap();
    symlink("run.trident", path("soft")).unwrap();
    fs::hard_link(path("run.trident"), path("hard")).unwrap();
    for name in ["run.trident", "soft", "hard"] {
        for words in [
            "--log NAME -- echo ran",
            "--summary NAME -- echo ran",
            "--force -o new --summary NAME -- echo ran",
            "--force -o NAME --log ./NAME -- echo ran",
            "--log NAME-journal -- echo ran",
            "-o NAME -- echo ran",
            "report input --html NAME",
            "export input --to folded -o NAME",
            "export input --to pprof -o NAME",
            "export input --to parquet -o NAME",
            "import perf.txt -o NAME",
            "doctor --validate faults --output NAME",
        ] {
            let words = words.replace("NAME", name);
            let ended = run(&folder, &words).expect_status(1);
            assert!(ended.stdout.is_empty() && ended.stderr.contains(name), "{words}: {ended:?}");
            assert!(fs::read(path(name)).unwrap() == before, "{words}");
        }
    }
}

#[test]
fn a_new_recording_shares_its_file_with_no_other_output() {
    require_root!();
    for output in ["--log ./new", "--summary dangling", "--log here/new", "--log new-journal"] {
        let folder = TempDir::new().unwrap();
        symlink("new", folder.path().join("dangling")).unwrap();
        symlink(".", folder.path().join("here")).unwrap();
        let said =
            run(&folder, &format!("--force -o new {output} -- true")).expect_status(1).stderr;
        assert!(said.contains("a file of its own"), "{output}: {said}");
    }
}

/// A collector whose `--log` is on a disk that has filled.
struct FullDisk {
    collector: Process,
    /// Keeps the private mount reachable, even after the collector has ended.
    disk: fs::File,
    filler: fs::File,
    _folder: TempDir,
}

impl FullDisk {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let place = folder.path().display().to_string();
        let command = trident(&format!("--all --per job -I 20ms --format json --log {place}/log"));
        let mount = format!("mount -t tmpfs -o size=32m none {place}");
        let collector = Process::spawn(&mut confined::after(&mount, &command));
        let inside = PathBuf::from(format!("/proc/{}/root{place}", collector.pid()));
        collector
            .wait_for("a log", || inside.join("log").metadata().is_ok_and(|log| log.len() > 0));
        let disk = fs::File::open(&inside).unwrap();
        let mut filler = fs::File::create(inside.join("filler")).unwrap();
        collector.wait_for("a full disk", || {
            // The collector frees space when it truncates a partial line.
            while filler.write_all(&[0; 4096]).is_ok() {}
            collector.stderr().contains("No space left")
        });
        Self { collector, disk, filler, _folder: folder }
    }

    fn log(&self) -> PathBuf {
        format!("/proc/self/fd/{}/log", self.disk.as_raw_fd()).into()
    }

    fn stop(self, status: i32) -> io::Result<(String, String)> {
        let log = self.log();
        self.collector.signal(Signal::INT);
        let said = self.collector.wait().expect_status(status).stderr;
        Ok((fs::read_to_string(log)?, said))
    }
}

#[test]
fn the_log_catches_up_when_a_full_disk_has_room_again() {
    require_root!();
    let full = FullDisk::new();
    full.filler.set_len(0).unwrap();
    full.collector.wait_for("the note in the log", || {
        fs::read_to_string(full.log()).unwrap().contains("output_delayed")
    });
    let run = Run::parse(&full.stop(0).unwrap().0);
    let logged = run.intervals.iter().map(|interval| interval.seconds).sum();
    check::within("the intervals' seconds", logged, run.summary.seconds, 1e-6);
}

#[test]
fn a_log_that_is_emptied_to_make_room_goes_on_with_a_whole_line() {
    require_root!();
    let full = FullDisk::new();
    fs::write(full.log(), "").unwrap();
    full.filler.set_len(0).unwrap();
    let log = full.stop(0).unwrap().0;
    assert!(log.lines().count() > 1);
    for line in log.lines() {
        serde_json::from_str::<serde_json::Value>(line).unwrap();
    }
}

#[test]
fn a_log_whose_disk_stays_full_ends_with_a_whole_line_and_the_loss_is_told() {
    require_root!();
    let (log, said) = FullDisk::new().stop(1).unwrap();
    assert!(log.ends_with("}\n") && said.contains("lacks its last"), "{said}");
}
