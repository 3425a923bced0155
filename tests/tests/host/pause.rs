//! `pause` and `resume`.

use std::fs;

use rustix::process::Signal;
use trident_tests::{Process, Site, check, require_root};

use crate::confined;

#[test]
fn every_collector_closes_its_counters_until_the_last_key_is_gone_and_cpu_time_goes_on() {
    require_root!();
    let site = Site::new("");
    let [before, during, after] = site.work();
    let unseen = site.job.cpu_seconds();
    let service = site.start();
    let second = site.ready(Process::spawn(site.command().arg("--output-dir").arg(site.path("b"))));
    let open = || [&service, &second].map(Process::perf_events);
    let all = open();
    assert!(all[0] > 0);

    let before = before.finish();
    assert_eq!(site.control("pause --key 41"), "Paused, for 41 (2 collectors).\n");
    assert_eq!(open(), [0, 0]);
    site.control("pause --key 42");
    assert_eq!(site.control("resume --key 41"), "Paused, for 42 (2 collectors).\n");
    assert_eq!(open(), [0, 0]);
    let during = during.finish();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(site.control("resume --key 42"), "Not paused (2 collectors).\n");
    assert_eq!(open(), all);
    let after = after.finish();
    site.stop(service);

    assert_eq!(site.faults(), before.faults() + after.faults());
    let seconds = Site::count(&site.recordings()[0], &site.job, "cpu-time") as f64 / 1e9;
    check::within("CPU seconds", seconds, site.job.cpu_seconds() - unseen, 0.02);
    let coverage = format!(
        "SELECT coverage FROM task_counters JOIN tasks USING (task_id)
         WHERE event = 'page-faults' AND pid = {}",
        during.own.id
    );
    assert_eq!(site.ask::<f64>(&coverage), [0.0]);
    assert_eq!(site.ask::<String>("SELECT reason FROM gaps"), ["the counters were paused"]);
    assert!(site.ask::<f64>("SELECT end_time - start_time FROM gaps")[0] >= 0.3);
    assert!(!site.ask::<String>("SELECT code FROM notes").contains(&"shared_counters".into()));
}

#[test]
fn a_pause_outlasts_kill_9_and_a_restart() {
    require_root!();
    let site = Site::new("");
    let killed = site.start();
    site.control("pause --key 7");
    killed.signal(Signal::KILL);
    killed.wait();
    let service = site.start();
    assert_eq!(service.perf_events(), 0);
    assert_eq!(site.control("resume --all"), "Not paused (1 collector).\n");
    assert!(service.perf_events() > 0);
    site.stop(service);
    assert_eq!(fs::read_dir(site.path("control")).unwrap().count(), 0);
}

#[test]
fn only_root_may_pause() {
    require_root!();
    let folder = confined::public_copy();
    Process::run(&mut confined::as_nobody(&folder, "pause --control-dir ."))
        .expect_error(1, "use sudo");
}
