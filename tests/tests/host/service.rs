//! `--config`, `--quiet`, reloading, and what systemd is told.

use std::fs;

use rustix::process::Signal;
use trident_tests::{Process, Site, Workload, require_root};

#[test]
fn a_mistake_in_the_file_is_wrong_usage_and_names_its_line() {
    require_root!();
    let site = Site::new("\nkeep_four = '3d'");
    let cause = r#"line 2: there is no key "keep_four"; did you mean "keep-for"?"#;
    Process::run(&mut site.command()).expect_error(2, cause);
}

#[test]
fn a_quiet_service_feeds_the_watchdog_between_intervals_and_only_the_threads_that_count_are_urgent()
{
    require_root!();
    let site = Site::new("interval = '1h'");
    let service = site.ready(Process::spawn(site.command().env("WATCHDOG_USEC", "600000")));
    (0..2).for_each(|_| site.wait_for_state(&service, "WATCHDOG=1"));
    // A reload starts a thread, which stays for a while.
    site.reload(&service, "interval = '1h'");

    let threads = fs::read_dir(format!("/proc/{}/task", service.pid())).unwrap().flatten();
    let stats: Vec<_> = threads.flat_map(|at| fs::read_to_string(at.path().join("stat"))).collect();
    assert!(stats.iter().any(|stat| stat.contains("(tokio")), "{stats:?}");
    // These two read a job's files for the counting thread, and raise their own priority.
    let reads_for_it =
        |stat: &&String| stat.contains("(last-readings)") || stat.contains("(blocking-pool)");
    for stat in stats.iter().filter(|stat| !reads_for_it(stat)) {
        let nice = stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap();
        assert_eq!(nice == "-20", stat.starts_with(&format!("{} ", service.pid())), "{stat}");
    }
    let ended = site.stop(service);
    assert_eq!(ended.stdout, "");
    for note in site.ask::<String>("SELECT text FROM notes") {
        assert!(ended.stderr.contains(&note), "{}", ended.stderr);
    }
}

#[test]
fn a_reload_changes_the_interval_patterns_and_folder_and_names_what_takes_a_restart() {
    require_root!();
    let site = Site::new("interval = '1h'");
    let pilot = site.batch.child("pilot");
    let ([before, after], late) = (site.work(), Workload::held_in(&pilot, "faults 700"));
    let service = site.start();
    let before = before.finish().faults();

    let (batch, moved) = (site.batch.name(), site.path("moved"));
    let keys = format!("interval = '50ms'\njob-pattern = '{batch}/pilot'\nexact = true");
    site.reload(&service, &keys);
    service.wait_for("short intervals", || site.faults() == before && intervals(&site) > 5);
    let late = late.finish().faults();
    site.reload(&service, &format!("{keys}\noutput-dir = '{}'", moved.display()));
    service.wait_for("a file in the new folder", || !Site::files(&moved).is_empty());
    let after = after.finish().faults();
    let ended = site.stop(service);

    assert!(ended.stderr.contains("it takes a restart to change exact."), "{}", ended.stderr);
    assert_eq!(Site::count(&site.recordings()[0], &pilot, "page-faults"), late);
    assert_eq!(site.faults(), before);
    assert_eq!(Site::count(&Site::files(&moved)[0], &site.job, "page-faults"), after);
}

fn intervals(site: &Site) -> usize {
    site.ask::<f64>("SELECT DISTINCT time FROM job_counters").len()
}

#[test]
fn without_a_configuration_sighup_still_ends_the_run() {
    require_root!();
    let collector = trident_tests::Collector::start("--all --per job");
    collector.process().signal(Signal::HUP);
    assert_eq!(collector.finish().job().name, "all");
}
