//! Who gets each job's series.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use trident_tests::{
    Folder, Process, Site, require_root, set_mode, skip, succeed, trident, wait_until,
};

use super::server::{TOKEN, free_port, get_with, programs, shipped, token_file};

/// The configuration of a service that takes a job's user, account and id from its cgroup's name.
fn keys(site: &Site, port: u16, more: &str) -> String {
    let pattern = format!(r"{}/(?<user>\w+)-(?<account>\w+)-(?<id>\w+)", site.batch.name());
    format!("listen = {port}\njob-pattern = ['{pattern}']\n{more}")
}

#[test]
fn without_a_token_no_page_tells_jobs_users_or_accounts_apart() {
    require_root!();
    for by in ["job", "user", "account"] {
        let (site, port) = (Site::new(""), free_port());
        let _job = site.batch.child("secretuser-secretaccount-secretjob");
        site.configure(&keys(&site, port, &format!("listen-by = '{by}'")));
        let service = site.start();
        let page = |path| get_with(port, path, None).unwrap().1;
        wait_until("the job in the totals", || page("/metrics").contains("all_jobs_running"));
        for page in ["/metrics", "/metrics?name=x", "/"].map(page) {
            let prefix = format!("trident_{by}_");
            assert!(!page.contains("secret") && !page.contains(&prefix), "{page}");
        }
        assert!(page("/metrics").contains("trident_node_cpus"));
        site.stop(service);
    }
}

#[test]
fn only_the_token_in_force_gets_the_jobs_and_a_reload_changes_it() {
    require_root!();
    let (site, port, file) = (Site::new(""), free_port(), token_file());
    let _job = site.batch.child("secretuser-secretaccount-secretjob");
    let keys = keys(&site, port, &format!("listen-token = '{}'", file.path().display()));
    site.configure(&keys);
    let service = site.start();
    let ask = |header: &str| get_with(port, "/metrics", Some(header)).unwrap();
    let bearer = |token: &str| ask(&format!("Bearer {token}"));
    wait_until("the job", || bearer(TOKEN).1.contains(r#"user="secretuser""#));
    // These pages are made from the same snapshot as the one that had the job.
    assert!(!get_with(port, "/metrics", None).unwrap().1.contains("secret"));
    assert!(!ask(&format!("Basic {TOKEN}")).1.contains("secret"));
    assert!(ask(&format!("bearer  {TOKEN}")).1.contains("secretaccount"));
    for wrong in ["", "x", &TOKEN[1..], &TOKEN[..8], &TOKEN.repeat(2), &TOKEN.to_uppercase()] {
        let (status, page) = bearer(wrong);
        assert!(status == 401 && !page.contains("trident_"), "{wrong}: {page}");
    }

    fs::write(&file, "another\n").unwrap();
    site.reload(&service, &keys);
    assert_eq!([bearer(TOKEN).0, bearer("another").0], [401, 200]);
    fs::write(&file, "\n").unwrap();
    site.reload(&service, &keys);
    assert_eq!([bearer("").0, bearer("another").0], [401, 200]);
    assert!(site.stop(service).stderr.contains("must hold one word"));
}

#[test]
fn a_token_that_is_missing_or_no_secret_is_refused() {
    require_root!();
    let file = token_file();
    set_mode(&file, 0o644);
    for (path, why) in [(file.path(), "chmod o="), (&file.path().with_extension("no"), "No such")] {
        let mut run = trident(&format!("--all -d 10ms --listen {} --listen-token", free_port()));
        Process::run(run.arg(path)).expect_error(1, why);
    }
}

#[test]
fn the_package_makes_a_private_random_token_once() {
    let folder = Folder::new();
    let make = |name: &str| {
        let path = folder.path(name);
        succeed(Command::new(shipped("make-token")).arg(&path));
        assert_eq!(path.metadata().unwrap().mode() & 0o027, 0);
        fs::read_to_string(path).unwrap()
    };
    let [first, again, other] = ["a", "a", "b"].map(make);
    assert!(first.trim().len() == 64 && first == again && first != other, "{first} {other}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn promtool_accepts_the_example_configuration() {
    let Some(programs) = programs() else { skip!("TRIDENT_PROMETHEUS is not set") };
    let mut promtool = Command::new(programs.join("promtool"));
    succeed(promtool.args(["check", "config", "--syntax-only"]).arg(shipped("prometheus.yml")));
}
