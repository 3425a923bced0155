//! A job with a known number of faults runs while the service has trouble. Nothing may be lost,
//! unless the loss is marked.

use std::io::{self, Read};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use trident_tests::{Process, Run, Site, Workload, require_root};

use crate::confined::PrivateDisk;

pub fn stopped_for(seconds: u64) {
    let site = Site::new("");
    let [before, during, after] = site.work();
    let service = site.start();
    let mut faults = before.finish().faults();
    service.signal(Signal::STOP);
    faults += during.finish().faults();
    // This job starts and ends while the service is stopped.
    let brief = site.batch.child("run-2");
    let brief_faults = Workload::held_in(&brief, "faults 500").finish().faults();
    let in_brief = format!(
        "SELECT value FROM job_counters JOIN jobs USING (job_id)
         WHERE event = 'page-faults' AND cgroup = '{}'",
        brief.path()
    );
    brief.remove();
    thread::sleep(Duration::from_secs(seconds));
    service.signal(Signal::CONT);
    faults += after.finish().faults();
    site.stop(service);

    assert_eq!(site.faults(), faults);
    assert_eq!(site.ask::<i64>(&in_brief).iter().sum::<i64>(), brief_faults);
    let length = |label: &String| label.rsplit(' ').next()?.strip_suffix('s')?.parse::<f64>().ok();
    let labels = site.ask::<String>("SELECT label FROM markers WHERE label LIKE '%held up%'");
    assert!(labels.iter().filter_map(length).any(|long| long >= seconds as f64), "{labels:?}");
}

#[test]
fn sigstop_loses_nothing_and_the_long_interval_is_marked() {
    require_root!();
    stopped_for(3);
}

#[test]
fn a_bad_configuration_on_reload_changes_nothing_and_is_reported() {
    require_root!();
    let site = Site::new("");
    let [before, after] = site.work();
    let service = site.start();
    let mut faults = before.finish().faults();
    let elsewhere = site.path("elsewhere");
    site.reload(&service, &format!("output-dir = '{}'\ninterval = 5", elsewhere.display()));
    site.reload(&service, &format!("output-dir = '{}'", site.path("config.toml").display()));
    faults += after.finish().faults();
    let stderr = site.stop(service).stderr;

    assert_eq!(site.faults(), faults);
    assert!(stderr.contains("config.toml, line 2: invalid value '5'"), "{stderr}");
    assert!(stderr.contains("cannot keep recordings in"), "{stderr}");
    assert!(!elsewhere.exists());
    assert_eq!(site.ask::<u32>("SELECT count(*) FROM notes WHERE code = 'reload_failed'"), [2]);
}

#[test]
fn a_restart_finds_the_running_job_again_overwrites_nothing_and_marks_the_time_between() {
    require_root!();
    let site = Site::new("");
    let [before, during, after] = site.work();
    let service = site.start();
    let before = before.finish().faults();
    site.stop(service);
    during.finish();
    let service = site.start();
    let after = after.finish().faults();
    site.stop(service);

    let faults = site.recordings().into_iter().map(|at| Site::count(&at, &site.job, "page-faults"));
    assert_eq!(faults.collect::<Vec<_>>(), [before, after]);
    let times =
        |column: &str, table: &str| site.ask::<f64>(&format!("SELECT {column} FROM {table}"));
    assert_eq!(times("start_time", "gaps"), times("end_time", "runs")[..1]);
    assert_eq!(times("end_time", "gaps"), times("start_time", "runs")[1..]);
}

#[test]
fn a_reader_that_stalls_stalls_nothing_else() {
    require_root!();
    let site = Site::new("quiet = false\nformat = 'json'\ninterval = '20ms'");
    let [during] = site.work();
    let (mut reader, writer) = io::pipe().unwrap();
    rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
    let service = site.ready(Process::spawn_writing_to(&mut site.command(), writer));
    // One interval's output is more than the pipe holds.
    thread::sleep(Duration::from_millis(200));
    let faults = during.finish().faults();
    service.wait_for("the faults in the recording", || site.faults() == faults);
    service.signal(Signal::TERM);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    service.wait().expect_status(0);

    assert!(text.len() > 100_000, "the pipe never filled");
    let summary = Run::parse(&text).summary;
    let job = summary.jobs.iter().find(|job| job.cgroup.as_deref() == Some(site.job.path()));
    assert_eq!(job.unwrap().faults(), faults);
}

#[test]
fn a_full_disk_loses_only_what_is_marked_as_a_gap() {
    require_root!();
    let site = Site::new("");
    let [before, during, after] = site.work();
    let folder = site.path("recordings");
    fs::create_dir(&folder).unwrap();
    let service =
        site.ready(Process::spawn(&mut PrivateDisk::mount(&folder, "32m", &site.command())));
    let disk = PrivateDisk::open(&service, &folder);
    let on_disk = disk.path("");

    let mut faults = before.finish().faults();
    let mut filler = fs::File::create(on_disk.join("filler")).unwrap();
    let mut fill_until = |message| {
        service.wait_for(message, || {
            // The journal comes and goes, which frees space.
            io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
            service.stderr().contains(message)
        });
    };
    fill_until("disk is full");
    // The short interval only fills the queue sooner. A busy machine could not record at this rate.
    site.reload(&service, "interval = '2ms'");
    fill_until("has a gap");
    // A job that comes and goes within the gap must not upset what follows.
    let brief = site.batch.child("run-2");
    Workload::held_in(&brief, "faults 500").finish();
    brief.remove();
    during.finish();
    site.reload(&service, "");
    filler.set_len(0).unwrap();
    let copy = || {
        for file in Site::files(&on_disk) {
            fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
        }
    };
    // The gap's reason is stored as plain text when it ends.
    let reason = b"could not be written for too long";
    service.wait_for("the gap's end", || {
        let has_it = |bytes: Vec<u8>| bytes.windows(reason.len()).any(|part| part == reason);
        Site::files(&on_disk).iter().flat_map(fs::read).any(has_it)
    });
    faults += after.finish().faults();
    site.stop(service);
    copy();

    assert_eq!(site.ask::<String>("PRAGMA integrity_check"), ["ok"]);
    assert_eq!(site.faults(), faults);
    assert!(site.ask::<f64>("SELECT sum(end_time - start_time) FROM gaps")[0] > 0.0);
}
