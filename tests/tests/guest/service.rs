//! The package's unit, under systemd.

use std::fs;

use trident_tests::{figure, wait_until};

use crate::node::{self, NEIGHBOUR, OWNER, as_root, as_user, property};

const CONFIGURATION: &str = "/etc/trident-bpf/config.toml";

fn journal() -> String {
    as_root("journalctl --unit trident-bpf --output cat")
}

#[test]
#[ignore = "needs a batch node"]
fn a_reload_moves_summaries_to_a_file_system_that_was_mounted_after_the_start() {
    node::install();
    let (pid, original) = (property("MainPID"), fs::read_to_string(CONFIGURATION).unwrap());
    as_root("mkdir /shared; mount -t tmpfs -o mode=1777 shared /shared");
    let changed = original.replace(node::SUMMARIES, "/shared");
    fs::write(CONFIGURATION, format!("job-pattern = ['run-(?<id>\\d+)\\.service']\n{changed}"))
        .unwrap();
    as_root("systemctl reload trident-bpf");
    wait_until("the reload", || journal().to_lowercase().contains("reloaded"));

    as_root(&format!("systemd-run --wait --unit run-77 --uid {OWNER} workload faults 1000"));
    as_user(OWNER, "trident-bpf report --job 77 --wait 100s").expect_status(0);
    let files = format!("ls /shared/{}/77.*.trident", node::uid(OWNER));
    as_user(OWNER, &files).expect_status(0);
    as_user(NEIGHBOUR, &files).expect_status(2);
    assert_eq!(property("MainPID"), pid);

    fs::write(CONFIGURATION, original).unwrap();
    as_root("systemctl restart trident-bpf");
}

#[test]
#[ignore = "needs a batch node"]
fn the_service_feeds_the_watchdog_and_has_only_the_rights_that_the_manual_names() {
    node::install();
    let fed = property("WatchdogTimestampMonotonic");
    wait_until("a sign of life", || property("WatchdogTimestampMonotonic") != fed);
    assert_eq!(property("NRestarts"), "0");

    assert_eq!(as_root("wc -c < /etc/trident-bpf/listen-token").trim(), "65");
    as_user(OWNER, "cat /etc/trident-bpf/listen-token").expect_status(1);
    node::holds_only(node::CAPABILITIES | node::SYS_ADMIN);
    figure!("{}", as_root("systemd-analyze security trident-bpf | tail -1"));
    figure!("{}", journal());
}

#[test]
#[ignore = "needs a batch node"]
fn removing_the_package_stops_it_and_keeps_the_recordings() {
    node::install();
    as_root("dpkg --remove trident-bpf");
    assert_eq!([property("ActiveState"), property("Result")], ["inactive", "success"]);
    let recordings = as_root("ls /var/lib/trident-bpf/recordings/*.trident");

    as_root("dpkg --install /root/trident-bpf.deb");
    assert_eq!([property("ActiveState"), property("UnitFileState")], ["active", "enabled"]);
    as_root(&format!("trident-bpf report {}", recordings.replace('\n', " ")));
}
