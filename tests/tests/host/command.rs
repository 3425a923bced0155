//! `-- COMMAND`: counted, and otherwise as if the user had run it themselves.

use std::process::Command;

use trident_tests::{Process, Run, check, require_root, trident, workload_path};

use crate::confined::{self, NOBODY};

/// The command keeps stdout; the JSON goes to stderr.
fn shell(script: &str) -> Command {
    let mut command = trident("--format json -- sh -c");
    command.arg(script);
    command
}

fn count(work: &str) -> Run {
    let mut command = trident("--format json --");
    command.arg(workload_path()).args(work.split(' '));
    Run::parse(&Process::run(&mut command).expect_status(0).stderr)
}

#[test]
fn a_command_is_counted_from_its_start_without_the_collector() {
    require_root!();
    let run = count("faults 5000");
    assert_eq!((&*run.job().name, run.job().tasks.len()), ("command", 1));
    assert!(run.job().task_named("workload").exited);
    check::about_pages(run.job().faults(), 5000);
    check::adds_up(&run);
}

#[test]
fn its_orphans_count() {
    require_root!();
    check::about_pages(count("orphan 3000").job().task_named("orphan").faults(), 3000);
}

#[test]
fn the_run_ends_with_the_command_though_a_descendant_lives_on() {
    require_root!();
    // The descendant ends when the test closes stdin.
    let process = Process::spawn(&mut shell("exec 3<&0; cat <&3 & exit 0"));
    Run::parse(&process.wait().expect_status(0).stderr);
}

#[test]
fn it_has_stdin_and_stdout_to_itself() {
    require_root!();
    let mut process = Process::spawn(&mut shell("tr a-z A-Z"));
    process.write("one\ntwo\n");
    process.close_stdin();
    assert_eq!(process.wait().expect_status(0).stdout, "ONE\nTWO\n");
}

#[test]
fn its_exit_status_is_passed_on_after_a_summary() {
    require_root!();
    for status in [42, 130] {
        let ended = Process::run(&mut shell(&format!("exit {status}")));
        Run::parse(&ended.expect_status(status).stderr);
    }
}

#[test]
fn a_command_that_cannot_be_found_or_run_has_the_shells_status() {
    require_root!();
    for (program, status) in [("no-such-program", 127), ("/etc/passwd", 126)] {
        let error = Process::run(trident("--").arg(program)).expect_status(status).stderr;
        assert!(error.contains(program), "{error}");
    }
}

#[test]
fn it_inherits_no_signal_mask_descriptor_or_limit_of_the_collectors() {
    require_root!();
    let probes: [&[&str]; 3] = [
        // Signals 32 and 33 are the C library's own, and it treats them as it likes.
        &["sed", "-nE", r"s/^(Sig(Blk|Ign)).*(.{7})$/\1 \3/p", "/proc/self/status"],
        &["ls", "/proc/self/fd"],
        &["grep", "-E", "open files|locked memory", "/proc/self/limits"],
    ];
    let output = |command: &Command| {
        Process::run(&mut confined::after("ulimit -Sn 512", command)).expect_status(0).stdout
    };
    for probe in probes {
        assert_eq!(
            output(trident("--").args(probe)),
            output(Command::new(probe[0]).args(&probe[1..]))
        );
    }
}

#[test]
fn under_sudo_it_runs_as_the_user_who_called_sudo() {
    require_root!();
    let id = NOBODY.to_string();
    let mut command = shell("id -ru; id -u; id -g; id -G; grep CapEff /proc/self/status");
    command.envs([("SUDO_UID", &*id), ("SUDO_GID", &id), ("SUDO_USER", "nobody")]);
    // sudo gives root's groups to the collector, and the command must not keep them.
    let mut command = confined::under(&["setpriv", "--groups=0"], &command);
    let ended = Process::run(command.current_dir("/")).expect_status(0);
    assert_eq!(ended.stdout, format!("{id}\n{id}\n{id}\n{id}\nCapEff:\t0000000000000000\n"));
    assert!(Run::parse(&ended.stderr).job().faults() > 0);
}

#[test]
fn its_end_is_noticed_when_sigchld_was_ignored() {
    require_root!();
    let mut command = Command::new("env");
    command.arg("--ignore-signal=CHLD").arg(trident_tests::trident_path());
    Process::run(command.args(["--", "sh", "-c", "exit 7"])).expect_status(7);
}

#[test]
fn one_that_cannot_start_leaves_an_earlier_summary_alone() {
    require_root!();
    let folder = tempfile::tempdir().unwrap();
    let summary = folder.path().join("summary.json");
    std::fs::write(&summary, "earlier").unwrap();
    Process::run(trident("--summary").arg(&summary).args(["--", "/no/such/program"]))
        .expect_status(127);
    assert_eq!(std::fs::read_to_string(&summary).unwrap(), "earlier");
}
