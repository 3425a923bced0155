//! Who can read an output, what it may replace, and how it gets through a full disk.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use trident_tests::{
    Cgroup, Ended, Folder, NOBODY, Process, Run, Sampled, Synthetic, Workload, check, require_root,
    set_mode, succeed, trident,
};

use crate::confined::{self, PrivateDisk};

const PERF: &str = "1.000000000,6,,cycles,10,100.00,,\n";

fn without_umask(folder: &Folder, words: &str) -> Command {
    let mut run = confined::under(&["sh", "-c", r#"umask 0 && exec "$@""#, "sh"], &trident(words));
    run.current_dir(folder);
    run
}

fn run(folder: &Folder, words: &str) -> Ended {
    Process::run(&mut without_umask(folder, words))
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
fn with_recording() -> Folder {
    let (folder, recording) = (Folder::new(), Synthetic::new(&[Sampled::ran("main", 5)]));
    fs::copy(recording.path("out.trident"), folder.path("run.trident")).unwrap();
    folder.write("perf.txt", PERF);
    folder
}

#[test]
fn each_file_of_a_run_that_can_hold_anothers_job_is_private_even_an_old_one() {
    require_root!();
    let cgroup = Cgroup::unique();
    let job = Workload::held_in(&cgroup, "faults 1");
    let (pid, cgroup) = (format!("--pid {}", job.pid()), format!("--cgroup {}", cgroup.dir()));
    for target in [&pid, &cgroup, "--all", "--jobs", "-- true"] {
        let folder = Folder::new();
        folder.write("old", "");
        set_mode(folder.path("old"), 0o644);
        let words = format!("-d 10ms --log log --summary old -o run --output-dir days {target}");
        run(&folder, &words).expect_status(0);
        assert_eq!(modes(folder.dir()), [0o600], "{target}");
    }
}

#[test]
fn a_users_own_command_goes_by_the_umask_and_root_can_open_the_archive_to_a_group() {
    require_root!();
    let folder = Folder::new();
    let mut command = without_umask(&folder, "--log log -o run -- true");
    succeed(command.env("SUDO_UID", "65534").env("SUDO_GID", "65534"));
    assert_eq!(modes(folder.dir()), [0o666]);

    let days = folder.path("days");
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
            set_mode(folder.path(name), source);
        }
        fs::create_dir(folder.path("out")).unwrap();
        for words in [
            "report run.trident --html out/page",
            "export . --to folded -o out/folded",
            "export run.trident --to pprof -o out/pprof",
            "export run.trident --to parquet -o out/parquet",
            "import perf.txt -o out/imported",
        ] {
            run(&folder, words).expect_status(0);
            assert_eq!(modes(&folder.path("out")), [derived], "{words}, of {source:o}");
        }
    }
}

#[test]
fn no_output_overwrites_a_recording_by_any_of_its_names() {
    require_root!();
    let folder = with_recording();
    let path = |name: &str| folder.path(name);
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
        let folder = Folder::new();
        symlink("new", folder.path("dangling")).unwrap();
        symlink(".", folder.path("here")).unwrap();
        run(&folder, &format!("--force -o new {output} -- true"))
            .expect_error(1, "a file of its own");
    }
}

/// A collector whose `--log` is on a disk that has filled.
struct FullDisk {
    collector: Process,
    disk: PrivateDisk,
    filler: fs::File,
    _folder: Folder,
}

impl FullDisk {
    fn new() -> Self {
        let folder = Folder::new();
        let mut command = trident("--all --per job -I 20ms --format json --log");
        command.arg(folder.path("log"));
        let collector = Process::spawn(&mut PrivateDisk::mount(folder.dir(), "32m", &command));
        let log = format!("/proc/{}/root{}", collector.pid(), folder.path("log").display());
        collector.wait_for("a log", || fs::metadata(&log).is_ok_and(|log| log.len() > 0));
        let disk = PrivateDisk::open(&collector, folder.dir());
        let mut filler = fs::File::create(disk.path("filler")).unwrap();
        collector.wait_for("a full disk", || {
            // The collector frees space when it truncates a partial line.
            while filler.write_all(&[0; 4096]).is_ok() {}
            collector.stderr().contains("No space left")
        });
        Self { collector, disk, filler, _folder: folder }
    }

    fn log(&self) -> PathBuf {
        self.disk.path("log")
    }

    fn stop(self, status: i32) -> (String, String) {
        let log = self.log();
        self.collector.signal(Signal::INT);
        let stderr = self.collector.wait().expect_status(status).stderr;
        (fs::read_to_string(log).unwrap(), stderr)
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
    let run = Run::parse(&full.stop(0).0);
    let logged = run.intervals.iter().map(|interval| interval.seconds).sum();
    check::within("the intervals' seconds", logged, run.summary.seconds, 1e-6);
}

#[test]
fn a_log_that_is_emptied_to_make_room_goes_on_with_a_whole_line() {
    require_root!();
    let full = FullDisk::new();
    fs::write(full.log(), "").unwrap();
    full.filler.set_len(0).unwrap();
    let log = full.stop(0).0;
    assert!(log.lines().count() > 1);
    for line in log.lines() {
        serde_json::from_str::<serde_json::Value>(line).unwrap();
    }
}

#[test]
fn a_log_whose_disk_stays_full_ends_with_a_whole_line_and_the_loss_is_told() {
    require_root!();
    let (log, stderr) = FullDisk::new().stop(1);
    assert!(log.ends_with("}\n") && stderr.contains("lacks its last"), "{stderr}");
}
