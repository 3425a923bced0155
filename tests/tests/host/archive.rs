//! `--output-dir`: a file for each day, kept by age and size.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use trident_tests::{Process, Site, Workload, require_root, succeed, trident};

const DAY: u64 = 86_400;

/// Starts the service in a time zone where midnight is `left` seconds away. Returns `None` if
/// starting took too much of that time.
fn start_before_midnight(site: &Site, left: u64) -> Option<Process> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let midnight = now() + left;
    let zone =
        format!("XXX{}:{:02}:{:02}", midnight % DAY / 3600, midnight / 60 % 60, midnight % 60);
    let service = site.ready(Process::spawn(site.command().env("TZ", zone)));
    if now() + 1 < midnight {
        return Some(service);
    }
    site.stop(service);
    fs::remove_dir_all(site.path("recordings")).unwrap();
    None
}

#[test]
fn at_midnight_a_file_begins_that_knows_the_running_jobs_parts_and_tasks() {
    require_root!();
    let site = Site::new("");
    let step = site.job.child("step");
    let ([before], after) = (site.work(), Workload::held_in(&step, "faults 3000"));
    let mut busy = Workload::held_in(&step, "sleeps 100000000");
    let service = [4, 30].into_iter().find_map(|left| start_before_midnight(&site, left)).unwrap();
    busy.release();
    let before = before.finish().faults();
    service.wait_for("the next day's file", || site.recordings().len() == 2);
    let (pid, after) = (after.pid(), after.finish().faults());
    site.stop(service);

    let files = site.recordings();
    assert!(files[1].to_str().unwrap().contains("T0000"), "{files:?}");
    let sql = format!(
        "SELECT value FROM task_counters JOIN tasks USING (task_id) WHERE event = 'page-faults' AND pid = {pid}"
    );
    assert_eq!(Site::ask_file::<i64>(&files[1], &sql), [after]);
    // The sleeper takes a few faults as it starts.
    assert!((0..20).contains(&(site.faults() - before - after)));
    for file in &files {
        let sleeper = format!("SELECT cpu_seconds FROM tasks WHERE pid = {}", busy.pid());
        assert!(Site::ask_file::<f64>(file, &sleeper)[0] > 0.0);
        succeed(trident("report").arg(file));
    }
    assert_eq!(site.ask::<bool>("SELECT finished FROM runs"), [true, true]);
    assert_eq!(
        site.ask::<f64>("SELECT end_time FROM runs")[..1],
        site.ask::<f64>("SELECT start_time FROM runs")[1..]
    );
    assert_eq!(site.ask::<String>("SELECT reason FROM gaps"), [""; 0]);
}

#[test]
fn only_its_own_files_are_deleted_for_their_age_and_size() {
    require_root!();
    let site = Site::new("keep-for = '30d'");
    let (folder, host) = (site.path("recordings"), rustix::system::uname());
    let host = host.nodename().to_str().unwrap();
    fs::create_dir(&folder).unwrap();
    let make = |name: String, days: u64| {
        let file = File::create(folder.join(&name)).unwrap();
        file.set_len(40_000_000).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * DAY)).unwrap();
        folder.join(name)
    };
    let ours =
        [31, 29, 28, 27].map(|days| make(format!("{host}.2020-01-{days}T000000.trident"), days));
    let foreign = [
        format!("{host}.2020-01-01T000000.trident.bak"),
        format!("{host}.2020-01-01T000000_keep.trident"),
        format!("{host}.mine.trident"),
        format!("{host}.b.2020-01-01T000000.trident"),
    ];
    let foreign = foreign.map(|name| make(name, 99));
    let left = || ours.each_ref().map(|path| path.exists());

    let service = site.start();
    service.wait_for("a deletion", || !ours[0].exists());
    assert_eq!(left(), [false, true, true, true]);
    site.reload(&service, "keep-bytes = '100MB'");
    site.stop(service);
    assert_eq!(left(), [false, false, true, true]);
    assert!(foreign.iter().all(|path| path.exists()));
}

#[test]
fn one_day_that_outgrows_the_limit_is_cut_into_files() {
    require_root!();
    let site = Site::new("keep-bytes = '1MB'\ninterval = '20ms'");
    let service = site.start();
    service.wait_for("a second file", || site.recordings().len() > 1);
    site.stop(service);
    assert_eq!(site.ask::<String>("SELECT reason FROM gaps"), [""; 0]);
}

#[test]
fn a_file_that_is_deleted_while_in_use_is_followed_by_another_and_the_loss_marked() {
    require_root!();
    let site = Site::new("");
    let [after] = site.work();
    let service = site.start();
    service.wait_for("a header", || !site.ask::<u32>("SELECT run_id FROM runs").is_empty());
    fs::remove_dir_all(site.path("recordings")).unwrap();
    service.wait_for("another file", || !site.recordings().is_empty());
    let after = after.finish().faults();
    site.stop(service);
    assert_eq!(site.faults(), after);
    assert_eq!(
        site.ask::<String>("SELECT reason FROM gaps"),
        ["the recording was moved or deleted"]
    );
}
