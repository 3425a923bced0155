//! `--summary-dir`, and `report --job` without files.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use trident_tests::json::{Job, Report};
use trident_tests::{
    Cgroup, Collector, Ended, Folder, Hierarchy, Process, Workload, require_root, set_mode, skip,
    succeed, trident, trident_path, wait_until, workload,
};

use crate::confined;

const OWNER: u32 = 54321;
const OTHER_USER: u32 = 54322;

/// A cgroup for jobs, and a public folder with a copy of the program and the summaries.
struct Site {
    jobs: Cgroup,
    top: Cgroup,
    folder: Folder,
}

impl Site {
    fn new() -> Self {
        let (top, folder) = (Cgroup::unique(), confined::public_copy());
        Self { jobs: top.child(&format!("u{OWNER}")), top, folder }
    }

    fn summaries(&self) -> PathBuf {
        self.folder.path("summaries")
    }

    fn user_dir(&self) -> PathBuf {
        self.summaries().join(OWNER.to_string())
    }

    /// A site whose summaries' folder exists, with the mode of `/tmp`.
    fn shared() -> Self {
        let site = Self::new();
        fs::create_dir(site.summaries()).unwrap();
        set_mode(site.summaries(), 0o1777);
        site
    }

    fn words(&self) -> String {
        let pattern = format!(r"{}/u(?<uid>\d+)/(?<id>[^/]+)", self.top.name());
        let folder = self.summaries();
        format!("--jobs -I 100ms --job-pattern {pattern} --summary-dir {}", folder.display())
    }

    fn report(&self, uid: u32, words: &str) -> Ended {
        let mut command = Command::new(self.folder.path("trident-bpf"));
        command.args(["report", "--summary-dir"]).arg(self.summaries());
        Process::run(command.args(words.split(' ')).uid(uid).gid(uid))
    }

    fn faults(&self, uid: u32, words: &str) -> i64 {
        let text = self.report(uid, &format!("--format json {words}")).expect_status(0).stdout;
        serde_json::from_str::<Report>(&text).unwrap().only_job().faults()
    }

    /// Runs a job to its end, and returns its faults.
    fn run(&self, id: &str, pages: u32) -> i64 {
        let cgroup = self.jobs.child(id);
        let faults = Workload::held_in(&cgroup, &format!("faults {pages}")).finish().faults();
        cgroup.remove();
        faults
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn recordings(folder: &Path) -> usize {
    names(folder).iter().filter(|name| name.ends_with("trident")).count()
}

#[test]
fn the_owner_and_nobody_else_reads_a_job_while_it_runs_and_after() {
    require_root!();
    let site = Site::new();
    let _collector = Collector::start(&site.words());
    let cgroup = site.jobs.child("71");
    let job = Workload::held_in(&cgroup, "faults 4000");
    wait_until("a first summary", || site.report(OWNER, "--job 71 --format json").status.success());
    let faults = job.finish().faults();
    wait_until("a current summary", || site.faults(OWNER, "--job 71") == faults);
    let running = site.report(OWNER, "--job 71").expect_status(0);
    assert!(
        running.stdout.contains("71") && running.stderr.contains("still running"),
        "{running:?}"
    );
    assert_eq!(recordings(&site.user_dir()), 0);

    cgroup.remove();
    assert_eq!(site.faults(OWNER, "--job 71 --wait 1m"), faults);
    assert_eq!(recordings(&site.user_dir()), 1);
    assert_eq!(site.faults(0, "--job 71"), faults);
    let rights =
        |path: PathBuf| fs::metadata(path).map(|is| (is.uid(), is.mode() & 0o777)).unwrap();
    assert_eq!(rights(site.user_dir()), (OWNER, 0o700));
    let files: Vec<_> =
        names(&site.user_dir()).iter().map(|name| rights(site.user_dir().join(name))).collect();
    assert_eq!(files, [(OWNER, 0o600); 3]);
    site.report(OTHER_USER, "--job 71").expect_error(1, "no summary of the job \"71\"");

    let config = site.folder.path("config.toml");
    fs::write(&config, format!("jobs = true\nsummary-dir = '{}'", site.summaries().display()))
        .unwrap();
    succeed(trident("report --job 71 --config").arg(config));
}

#[test]
fn a_restart_and_a_requeue_add_stretches_that_are_reported_as_one() {
    require_root!();
    let site = Site::shared();
    let collector = Collector::start(&site.words());
    let mut faults = site.run("72", 1000) + site.run("72", 2000);
    let cgroup = site.jobs.child("72");
    faults += Workload::held_in(&cgroup, "faults 3000").finish().faults();
    collector.stop();
    assert_eq!(recordings(&site.user_dir()), 3);

    let job = Workload::held_in(&cgroup, "faults 4000");
    let collector = Collector::start(&site.words());
    faults += job.finish().faults();
    cgroup.remove();
    collector.stop();
    assert_eq!(names(&site.user_dir()).len(), 12);
    assert_eq!(site.faults(OWNER, "--job 72"), faults);
}

#[test]
fn a_link_or_anothers_folder_under_the_owners_name_is_refused_until_it_is_removed() {
    require_root!();
    let site = Site::new();
    fs::create_dir(site.summaries()).unwrap();
    set_mode(site.summaries(), 0o755);
    let elsewhere = site.folder.path("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    chown(&elsewhere, Some(OWNER), None).unwrap();
    symlink(&elsewhere, site.user_dir()).unwrap();
    let collector = Collector::start(&site.words());
    let waits = |why: &str| {
        let text = collector.process().stdout();
        text.split("summary has to wait")
            .skip(1)
            .any(|rest| rest.split('"').next().unwrap().contains(why))
    };
    site.run("73", 1);
    wait_until("a note of the link", || waits("it is a link"));
    assert!(names(&elsewhere).is_empty());

    fs::remove_file(site.user_dir()).unwrap();
    set_mode(&elsewhere, 0o777);
    chown(&elsewhere, Some(OTHER_USER), None).unwrap();
    fs::rename(&elsewhere, site.user_dir()).unwrap();
    site.run("74", 1);
    wait_until("a note of the folder", || waits(&format!("belongs to user {OTHER_USER}")));
    collector.wait_intervals(5);
    assert!(names(&site.user_dir()).is_empty());

    fs::remove_dir(site.user_dir()).unwrap();
    wait_until("both recordings", || recordings(&site.user_dir()) == 2);
}

#[test]
fn another_user_who_takes_the_owners_name_in_a_sticky_folder_costs_no_summary() {
    require_root!();
    let site = Site::shared();
    fs::create_dir(site.user_dir()).unwrap();
    set_mode(site.user_dir(), 0o777);
    chown(site.user_dir(), Some(OTHER_USER), None).unwrap();
    let collector = Collector::start(&site.words());
    let faults = site.run("80", 1000) + site.run("80", 2000);
    collector.stop();
    assert_eq!(site.faults(OWNER, "--job 80"), faults);
    assert!(names(&site.user_dir()).is_empty());
    let is_spare = |name: &&String| name.starts_with(&format!("{OWNER}-"));
    assert_eq!(names(&site.summaries()).iter().filter(is_spare).count(), 1);
}

/// Without these capabilities the file system treats root like any other user, as NFS's root
/// squashing does.
#[test]
fn a_sticky_folder_takes_no_rights_of_root() {
    require_root!();
    let site = Site::shared();
    chown(site.summaries(), Some(OTHER_USER), None).unwrap();
    let mut command = Command::new("setpriv");
    command.arg("--bounding-set=-chown,-dac_override,-dac_read_search,-fowner");
    command.arg(site.folder.path("trident-bpf")).args(site.words().split(' '));
    let collector = Collector::spawn(command.arg("--format=json"));
    let faults = site.run("79", 1000);
    collector.stop();
    assert_eq!(site.faults(OWNER, "--job 79"), faults);
}

#[test]
fn a_full_disk_is_tried_again() {
    require_root!();
    let site = Site::shared();
    let script =
        r#"mount -t tmpfs -o size=2m none "$0" && fallocate -l 2M "$0/filler" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(site.summaries()).arg(trident_path());
    let collector = Collector::spawn(command.args(site.words().split(' ')).arg("--format=json"));
    site.run("75", 1);
    wait_until("a note", || collector.process().stdout().contains("No space left"));
    collector.wait_intervals(5);

    let inside = format!("/proc/{}/root{}", collector.process().pid(), site.summaries().display());
    let user_dir = Path::new(&inside).join(OWNER.to_string());
    assert_eq!(recordings(&user_dir), 0);
    fs::remove_file(Path::new(&inside).join("filler")).unwrap();
    wait_until("the recording", || recordings(&user_dir) == 1);
    assert_eq!(names(&user_dir).len(), 3, "no draft is left");
}

/// The jobs' files take twice as much as the collector may queue in memory.
#[test]
#[ignore = "slow"]
fn no_summary_of_a_burst_is_lost_while_their_folder_takes_none() {
    const JOBS: usize = 800;
    require_root!();
    if Hierarchy::v2().is_none() {
        skip!("jobs are born in cgroups of v2");
    }
    let site = Site::shared();
    let temporary = Folder::new();
    let script = r#"mount -t tmpfs -o size=4k none "$0" && echo > "$0/filler" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(site.summaries()).arg(trident_path());
    command.args(site.words().split(' ')).arg("--format=json").env("TMPDIR", temporary.dir());
    let collector = Collector::spawn(&mut command);
    let pid = collector.process().pid();
    let mut burst = workload("jobs");
    let jobs = Workload::hold(burst.arg(site.jobs.dir()).arg(format!("--count={JOBS}"))).finish();
    collector.wait_intervals(30);
    assert_eq!(names(temporary.dir()), [""; 0], "what waits has no name");

    let inside = |words: &[&str]| {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &pid.to_string()]).args(words);
        succeed(command.arg(site.summaries()))
    };
    inside(&["mount", "-o", "remount,size=1g"]);
    let user_dir = PathBuf::from(format!("/proc/{pid}/root{}", site.user_dir().display()));
    wait_until("every recording", || {
        assert!(!collector.process().stdout().contains("summary_lost"));
        recordings(&user_dir) == JOBS
    });
    assert_eq!(names(&user_dir).len(), 3 * JOBS);
    let program = trident_path();
    let switches = |id: &str| {
        let report = ["report", "--format=json", "--job", id, "--summary-dir"];
        let text = inside(&[&[program.to_str().unwrap()], &report[..]].concat());
        serde_json::from_str::<Report>(&text).unwrap().only_job().count("context-switches")
    };
    let middle = &jobs.reported[JOBS / 2];
    assert_eq!(switches(&format!("job_{}", middle.id)), middle.switches);
}

#[test]
fn any_number_of_jobs_end_in_one_interval() {
    require_root!();
    if Hierarchy::v2().is_none() {
        skip!("jobs are born in cgroups of v2");
    }
    let site = Site::new();
    let collector = Collector::start(&site.words());
    collector.process().signal(Signal::STOP);
    Workload::hold(workload("jobs").arg(site.jobs.dir()).arg("--count=100")).finish();
    collector.process().signal(Signal::CONT);
    wait_until("every recording", || recordings(&site.user_dir()) == 100);
    let run = collector.stop();
    let is_ours =
        |job: &&Job| job.cgroup.as_ref().is_some_and(|at| at.starts_with(site.jobs.path()));
    let mut ours =
        run.intervals.iter().map(|interval| interval.jobs.iter().filter(is_ours).count());
    assert_eq!(ours.rfind(|count| *count > 0), Some(100), "in the last interval that has any");
}

#[test]
fn a_job_of_very_many_tasks_has_a_short_summary_that_adds_up() {
    require_root!();
    let site = Site::new();
    let collector = Collector::start(&site.words());
    let cgroup = site.jobs.child("81");
    Workload::held_in(&cgroup, "tree 600").finish();
    cgroup.remove();
    let whole = collector.stop().summary;
    let whole =
        whole.jobs.iter().find(|job| job.cgroup.as_ref().is_some_and(|at| at.ends_with("/81")));
    let json = names(&site.user_dir()).into_iter().find(|name| name.ends_with("json")).unwrap();
    let json = fs::read_to_string(site.user_dir().join(json)).unwrap();
    for text in [json, site.report(OWNER, "--job 81 --format json").expect_status(0).stdout] {
        let report: Report = serde_json::from_str(&text).unwrap();
        let job = report.only_job();
        assert_eq!(job.tasks.iter().filter(|task| !task.bucket).count(), 500);
        assert!(job.task_named("[small tasks]").bucket);
        let sum = job.tasks.iter().filter_map(|task| task.counters["page-faults"]).sum::<i64>();
        assert_eq!([sum, job.faults()], [whole.unwrap().faults(); 2]);
    }
}

#[test]
fn files_move_when_the_owner_becomes_known() {
    require_root!();
    let site = Site::new();
    let pattern = format!("--job-pattern {}/late(?<id>[0-9]+)", site.top.name());
    let _collector = Collector::start(&format!("{} {pattern}", site.words()));
    let cgroup = site.top.child("late76");
    let files = |folder: &Path| names(folder).iter().filter(|name| name.starts_with("76.")).count();
    wait_until("root's summary", || files(&site.summaries().join("0")) == 2);
    let mut command = Command::new("cat");
    let mut job = Process::spawn(command.uid(OWNER).gid(OWNER));
    cgroup.add(job.pid());
    job.write("some work\n");
    wait_until("the owner's summary", || files(&site.user_dir()) == 2);
    assert_eq!(files(&site.summaries().join("0")), 0);
}

#[test]
fn old_summaries_are_removed_and_the_owners_other_files_stay() {
    require_root!();
    let site = Site::new();
    let collector = Collector::start(&site.words());
    site.run("77", 1);
    site.run("78", 1);
    collector.stop();
    fs::write(site.user_dir().join("77.notes.txt"), "mine").unwrap();
    for name in names(&site.user_dir()).iter().filter(|name| name.starts_with("77.")) {
        let long_ago = SystemTime::now() - Duration::from_hours(48);
        File::open(site.user_dir().join(name)).unwrap().set_modified(long_ago).unwrap();
    }
    let collector = Collector::start(&format!("{} --keep-for 1d", site.words()));
    wait_until("the sweep", || names(&site.user_dir()).len() <= 4);
    collector.process().signal(Signal::TERM);
    collector.finish();
    let mut left = names(&site.user_dir());
    left.retain(|name| !name.starts_with("78."));
    assert_eq!((left, recordings(&site.user_dir())), (vec!["77.notes.txt".to_owned()], 1));
}

#[test]
fn a_command_leaves_its_summary_too() {
    require_root!();
    let site = Site::new();
    let mut command = trident("--summary-dir");
    command.arg(site.summaries()).arg("--").arg(trident_tests::workload_path());
    succeed(command.args(["faults", "3000"]));
    trident_tests::check::about_pages(site.faults(0, "--job command"), 3000);
}
