//! Tests that take minutes, which `cargo xtask accept` runs.

use std::{path::Path, process::Command};

use tempfile::TempDir;
use trident_tests::{Process, Run, check, require_root, workload_path};

#[test]
#[ignore = "builds a release from scratch"]
fn installed_from_git_on_stable_rust_it_works_outside_the_checkout() {
    require_root!();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let root = TempDir::new().unwrap();
    // Cargo would refuse the checkout itself when it belongs to another user.
    let copy = root.path().join("source");
    let mut clone = Command::new("git");
    clone.args(["-c", "safe.directory=*", "clone", "--quiet"]).arg(checkout).arg(&copy);
    Process::run(&mut clone).expect_status(0);

    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--quiet", "--locked", "--git"]);
    install.arg(format!("file://{}", copy.display())).arg("trident-userspace");
    install.arg("--root").arg(root.path()).current_dir(&root);
    install.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
    install.env_remove("RUSTC_BOOTSTRAP").env_remove("CARGO_TARGET_DIR");
    assert!(install.status().unwrap().success());
    std::fs::remove_dir_all(&copy).unwrap();

    let mut command = Command::new(root.path().join("bin/trident-bpf"));
    command.args(["--format", "json", "--"]).arg(workload_path()).args(["faults", "5000"]);
    let ended = Process::run(command.env_clear().current_dir("/")).expect_status(0);
    check::about_pages(Run::parse(&ended.stderr).job().faults(), 5000);
}
