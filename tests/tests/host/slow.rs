//! Tests that take minutes, which `cargo xtask accept` runs.

use std::path::Path;
use std::process::Command;

use trident_tests::{Folder, Run, check, require_root, sql, succeed, workload_path};

#[test]
#[ignore = "builds a release from scratch"]
fn installed_from_git_on_stable_rust_it_works_outside_the_checkout() {
    require_root!();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let root = Folder::new();
    // Cargo would refuse the checkout itself when it belongs to another user.
    let copy = root.path("source");
    let mut clone = Command::new("git");
    clone.args(["-c", "safe.directory=*", "clone", "--quiet"]).arg(checkout).arg(&copy);
    succeed(&mut clone);

    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--quiet", "--locked", "--git"]);
    install.arg(format!("file://{}", copy.display())).arg("trident-userspace");
    install.arg("--root").arg(root.dir()).current_dir(&root);
    install.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
    install.env_remove("RUSTC_BOOTSTRAP").env_remove("CARGO_TARGET_DIR");
    assert!(install.status().unwrap().success());
    std::fs::remove_dir_all(&copy).unwrap();

    let mut command = Command::new(root.path("bin/trident-bpf"));
    command.args(["--format", "json", "--"]).arg(workload_path()).args(["faults", "5000"]);
    check::about_pages(Run::of(command.env_clear().current_dir("/")).job().faults(), 5000);
}

#[test]
#[ignore = "takes minutes"]
fn after_kill_9_at_200_seeded_moments_the_recording_is_intact_and_lacks_at_most_5_seconds() {
    require_root!();
    let lane = |lane: u64| {
        let crash = move |round: u64| {
            // Knuth's multiplicative hash spreads the moments over 0 to 7 s.
            let moment = (lane * 10 + round + 1) * 2_654_435_761 % 7000;
            // A short interval commits often, so that some of the kills land in a transaction.
            let interval = if round == lane % 10 { "2ms" } else { "1s" };
            crate::recording::crash(std::time::Duration::from_millis(moment), interval)
        };
        std::thread::spawn(move || (0..10).map(crash).fold(0.0, f64::max))
    };
    let lanes: Vec<_> = (0..20).map(lane).collect();
    let most = lanes.into_iter().map(|lane| lane.join().unwrap()).fold(0.0, f64::max);
    trident_tests::figure!("the most that one lacks is {most:.2} s");
    assert!(most <= 5.0);
}

#[test]
#[ignore = "takes a minute"]
fn a_minute_of_sigstop_loses_nothing_and_is_marked() {
    require_root!();
    crate::trouble::stopped_for(60);
}

#[test]
#[ignore = "takes a minute"]
fn one_busy_job_with_the_defaults_takes_at_most_30_mib_a_day() {
    require_root!();
    let folder = Folder::new();
    let path = folder.path("a.trident");
    let mut command = trident_tests::trident("--log /dev/null -o");
    command.arg(&path).arg("--").arg(trident_tests::workload_path()).args(["spin", "60s"]);
    succeed(&mut command);
    // Count the bytes in use, as one minute fills too few pages to go by the file's size. A block
    // is charged to this minute alone, though it serves for ten.
    let sql = "SELECT sum(pgsize - unused - 8) FROM dbstat WHERE name LIKE 'counts%' OR name LIKE 'block%'";
    let mib = sql::value::<f64>(&path, sql) * 1440.0 / f64::from(1 << 20);
    trident_tests::figure!("{mib:.1} MiB a day");
    assert!(mib <= 30.0);
}
