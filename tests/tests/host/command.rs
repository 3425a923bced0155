//! `-- COMMAND`: the command is counted, and otherwise behaves as if the user had run it directly.

use std::fs::File;
use std::io;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FlockOperation, fcntl_lock};
use trident_tests::{Folder, NOBODY, Process, Run, check, require_root, succeed, trident};

use crate::confined::{self, public_copy_with};

/// Counts a shell script. The script keeps stdout, and the JSON goes to stderr.
fn shell(script: &str) -> Command {
    let mut command = trident("--format json -- sh -c");
    command.arg(script);
    command
}

#[test]
fn a_command_is_counted_from_its_start_without_the_collector() {
    require_root!();
    let run = Run::of_command("", "faults 5000");
    assert_eq!((&*run.job().name, run.job().tasks.len()), ("command", 1));
    assert!(run.job().task_named("workload").exited);
    check::about_pages(run.job().faults(), 5000);
    check::adds_up(&run);
}

#[test]
fn a_commands_orphans_count() {
    require_root!();
    let run = Run::of_command("", "orphan 3000");
    check::about_pages(run.job().task_named("orphan").faults(), 3000);
}

#[test]
fn the_run_ends_with_the_command_though_a_descendant_lives_on() {
    require_root!();
    // The descendant ends when the test closes stdin.
    let process = Process::spawn(&mut shell("exec 3<&0; cat <&3 & exit 0"));
    Run::parse(&process.wait().expect_status(0).stderr);
}

#[test]
fn a_command_has_stdin_and_stdout_to_itself() {
    require_root!();
    let mut process = Process::spawn(&mut shell("tr a-z A-Z"));
    process.write("one\ntwo\n");
    assert_eq!(process.finish().stdout, "ONE\nTWO\n");
}

#[test]
fn a_pipe_that_it_closes_is_closed_while_it_runs() {
    require_root!();
    // The command gets the test's pipe as descriptor 0, 1 or 5, and the harness's stdin as 6.
    for (number, options) in [(0, "-q"), (1, "-q"), (5, "-q"), (5, "-q --stacks")] {
        let (reader, writer) = io::pipe().unwrap();
        let mut command = trident(options);
        command.args(["--", "sh", "-c", &format!("exec {number}>&-; read _ <&6")]);
        let script = format!(r#"exec 6<&0 7>&1 >/dev/null; exec "$@" {number}>&7 7>&-"#);
        let mut process = Process::spawn_writing_to(
            &mut confined::under(&["sh", "-c", &script, "sh"], &command),
            writer,
        );
        process.wait_for("the pipe's end", || {
            let mut pipe = [PollFd::new(&reader, PollFlags::IN)];
            poll(&mut pipe, Some(&Timespec::default())) == Ok(1)
        });
        process.write("\n");
        process.wait().expect_status(0);
    }
}

#[test]
fn outputs_may_be_named_by_the_descriptors_that_it_inherits() {
    require_root!();
    let folder = Folder::new();
    let options = "--format json --log /dev/stdout --summary /dev/fd/5 -o /dev/fd/6/run.trident";
    let mut command = trident(options);
    command.args(["--", "sh", "-c", "exec >&- 5>&- 6>&-; sleep 0.2"]);
    let mut command = confined::under(&["sh", "-c", r#"exec "$@" 5>summary 6<."#, "sh"], &command);
    Run::parse(&succeed(command.current_dir(&folder)));
    assert!(folder.read("summary").contains("verdict"));
    succeed(trident("report").arg(folder.path("run.trident")));
}

#[test]
fn a_record_lock_that_was_taken_for_it_lasts_while_it_runs() {
    require_root!();
    let file = tempfile::NamedTempFile::new().unwrap();
    let folder = public_copy_with("locked");
    let path = file.path().to_str().unwrap();
    let command = trident("--format json -I 50ms -- cat");
    let process =
        Process::spawn(confined::under(&["./locked", path], &command).current_dir(&folder));
    process.wait_for("an interval", || process.stderr().lines().count() > 1);
    let other = File::options().write(true).open(path).unwrap();
    assert!(fcntl_lock(other, FlockOperation::NonBlockingLockExclusive).is_err());
    process.finish();
}

#[test]
fn a_standard_descriptor_that_is_closed_stays_closed_for_it() {
    require_root!();
    let probe =
        "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] || sum=$((sum + (1 << n))); done; exit $sum";
    for (closing, status) in [("<&-", 1), (">&-", 2), ("2>&-", 4), ("<&- >&- 2>&-", 7)] {
        let script = format!(r#"exec "$@" {closing}"#);
        let mut command = confined::under(&["sh", "-c", &script, "sh"], &shell(probe));
        Process::run(&mut command).expect_status(status);
    }
}

#[test]
fn a_commands_exit_status_is_passed_on_after_a_summary() {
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
        Process::run(trident("--").arg(program)).expect_error(status, program);
    }
}

#[test]
fn a_command_inherits_no_signal_mask_descriptor_or_limit_of_the_collectors() {
    require_root!();
    let probes: [&[&str]; 3] = [
        // Signals 32 and 33 are the C library's own, and it treats them as it likes.
        &["sed", "-nE", r"s/^(Sig(Blk|Ign)).*(.{7})$/\1 \3/p", "/proc/self/status"],
        &["ls", "/proc/self/fd"],
        &["grep", "-E", "open files|locked memory", "/proc/self/limits"],
    ];
    let output = |command: &Command| succeed(&mut confined::after("ulimit -Sn 512", command));
    for probe in probes {
        let direct = output(Command::new(probe[0]).args(&probe[1..]));
        assert!(direct.lines().count() >= 2, "{probe:?} printed {direct:?}");
        assert_eq!(output(trident("--").args(probe)), direct);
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
fn a_commands_end_is_noticed_when_sigchld_was_ignored() {
    require_root!();
    let mut command = Command::new("env");
    command.arg("--ignore-signal=CHLD").arg(trident_tests::trident_path());
    Process::run(command.args(["--", "sh", "-c", "exit 7"])).expect_status(7);
}

#[test]
fn a_command_that_cannot_start_leaves_an_earlier_summary_alone() {
    require_root!();
    let folder = Folder::new();
    let summary = folder.path("summary.json");
    folder.write("summary.json", "earlier");
    Process::run(trident("--summary").arg(&summary).args(["--", "/no/such/program"]))
        .expect_status(127);
    assert_eq!(std::fs::read_to_string(&summary).unwrap(), "earlier");
}
