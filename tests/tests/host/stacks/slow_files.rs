//! Binaries that the collector can read only late, or never.

use std::process::Command;

use trident_tests::{Cgroup, Collector, Folder, Process, require_root, skip, wait_until};

use super::{FLAGS, SAMPLING, burns_in, recorded, sample, with_ways};

/// Starts a process that blocks every program but `ways` from opening `plugin`, until its stdin is
/// closed.
fn close_gate(folder: &Folder) -> Option<Process> {
    folder.build_c("gate", FLAGS);
    let gate =
        Process::spawn(Command::new(folder.path("gate")).arg(folder.path("plugin")).arg("ways"));
    wait_until("the gate", || !gate.stdout().is_empty());
    gate.stdout().starts_with("ready").then_some(gate)
}

#[test]
fn samples_wait_for_a_library_that_is_read_only_after_their_job_has_ended() {
    require_root!();
    let (folder, top) = (with_ways(), Cgroup::unique());
    let Some(mut gate) = close_gate(&folder) else {
        skip!("fanotify cannot hold back an open here");
    };
    let collector = Collector::start(&format!(
        r"{SAMPLING} --jobs -I 100ms --job-pattern {}/run-(?<id>\d+) -o {}",
        top.name(),
        folder.path("run.trident").display(),
    ));
    let run = |id: u32, ways: &str| {
        let cgroup = top.child(&format!("run-{id}"));
        folder.shell(&format!("echo $$ >{}/cgroup.procs; exec ./ways {ways}", cgroup.dir()));
        cgroup.remove();
        collector.wait_intervals(collector.intervals() + 3);
    };
    run(1, "plugin plugin plugin");
    run(2, "callback");
    assert!(gate.stdout().contains("held"));
    gate.close_stdin();
    collector.stop();

    let stacks = recorded(&folder);
    let first = stacks.filter(|stack| stack.job.ends_with('1'));
    let whole = first.through(&["_start", "by_plugin", "from_plugin", "burn"]).samples();
    assert!(whole >= 360.0 && whole > 0.9 * first.samples(), "{}", first.folded());
    let second = stacks.filter(|stack| stack.job.ends_with('2'));
    burns_in(&second, &["_start", "by_callback", "burn"]);
    assert!(second.through(&["plugin"]).0.is_empty(), "{}", second.folded());
}

#[test]
fn a_library_that_hangs_costs_only_its_own_callers() {
    require_root!();
    let folder = with_ways();
    let Some(_gate) = close_gate(&folder) else {
        skip!("fanotify cannot hold back an open here");
    };
    let (stacks, _) = sample(
        &folder,
        "setpriv --reuid=65534 --regid=65534 --clear-groups ./ways plugin; ./ways callback",
    );
    assert!(stacks.through(&["[plugin]", "burn"]).samples() >= 120.0, "{}", stacks.folded());
    burns_in(&stacks, &["_start", "by_callback", "burn"]);
}
