//! A COMMAND below an interactive bash, on a terminal of the test's own.

use std::process::Command;

use trident_tests::{Process, require_root, wait_until};

use crate::signals::{Fixture, state};

const PROMPT: &str = "prompt> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// An interactive shell, whose jobs get a hangup when it is dropped.
struct Shell {
    terminal: Process,
    /// How much of the screen has been read.
    read: usize,
}

impl Shell {
    fn start(fixture: &Fixture) -> Self {
        let bash = format!("exec env PS1='{PROMPT}' bash --norc --noediting +o history -i");
        let mut script = Command::new("env");
        script.args(["--default-signal", "SHELL=/bin/sh", "LC_ALL=C", "script", "-qfc", &bash]);
        let terminal = Process::spawn(script.arg("/dev/null").current_dir(fixture.path("out")));
        let mut shell = Self { terminal, read: 0 };
        shell.reads(PROMPT);
        shell.runs("stty -echo; set -b");
        shell
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    fn reads(&mut self, text: &str) -> String {
        let unread = || self.terminal.stdout().split_off(self.read);
        self.terminal.wait_for(&format!("{text:?}"), || unread().contains(text));
        let before = unread().split_once(text).unwrap().0.to_owned();
        self.read += before.len() + text.len();
        before
    }

    fn types(&mut self, keys: &str) {
        self.terminal.write(keys);
    }

    /// Types a line, and returns what the shell writes before its next prompt.
    #[track_caller]
    fn runs(&mut self, line: &str) -> String {
        self.types(&format!("{line}\n"));
        self.reads(PROMPT)
    }

    #[track_caller]
    fn has_status(&mut self, status: i32) {
        let said = self.runs("echo status=$?.");
        assert!(said.contains(&format!("status={status}.")), "{said}");
    }

    /// The pids that a command prints after `ready`.
    #[track_caller]
    fn pids(&mut self) -> Vec<i32> {
        self.reads("ready ");
        self.reads("\n").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the screen:\n{}", self.terminal.stdout());
        }
    }
}

#[test]
fn ctrl_c_ends_a_loop_after_the_summary() {
    require_root!();
    let fixture = Fixture::new();
    let mut shell = Shell::start(&fixture);
    for way in fixture.ways() {
        let each = format!(r#"{way} sh -c "test \$0 = 1 || exit; echo ready \$\$; exec cat" $i"#);
        let all = format!("for i in 1 2; do {each}; echo again; done");
        // A script leaves its loop only if it gets the SIGINT too, which sudo may prevent.
        let script = (!way.starts_with("sudo")).then(|| format!("bash -c '{all}'\n"));
        for line in [format!("{all}\n")].into_iter().chain(script) {
            shell.types(&line);
            shell.pids();
            shell.types(CTRL_C);
            let said = shell.reads(PROMPT);
            assert!(!said.contains("again"), "{line}: {said}");
            shell.has_status(130);
            fixture.take_summary();
        }
    }
}

#[test]
fn the_keys_reach_a_command_once() {
    require_root!();
    let fixture = Fixture::new();
    let mut shell = Shell::start(&fixture);
    for way in fixture.ways() {
        // With `setsid` the command leaves the collector's group. Run alone, it would have led that
        // group.
        for before in ["", "setsid"] {
            if !before.is_empty() && way.starts_with("sudo") {
                // Whether a command of sudo's leads a group depends on its configuration.
                continue;
            }
            shell.types(&format!("{way} {before} ../workload signals\n"));
            let collector = shell.pids()[1];
            for (key, number) in [(CTRL_C, libc::SIGINT), ("\x1c", libc::SIGQUIT)] {
                shell.types(key);
                assert!(shell.reads("\n").trim().ends_with(&number.to_string()));
            }
            crate::signals::kill(collector, libc::SIGTERM);
            assert_eq!(shell.reads(PROMPT), "");
            shell.has_status(7);
            fixture.take_summary();
        }
    }
}

#[test]
fn a_command_that_stops_gives_the_prompt_back_and_fg_resumes_it() {
    require_root!();
    let fixture = Fixture::new();
    let mut shell = Shell::start(&fixture);
    for way in fixture.ways() {
        for (name, number) in [("STOP", libc::SIGSTOP), ("TSTP", libc::SIGTSTP)] {
            let said = shell.runs(&format!("{way} sh -c 'kill -{name} $$; exit 7'"));
            assert!(said.contains("Stopped"), "{said}");
            shell.has_status(128 + number);
            shell.runs("fg");
            shell.has_status(7);
            fixture.take_summary();
        }
    }
}

#[test]
fn ctrl_z_and_a_read_in_the_background_stop_both_and_bg_and_fg_resume_both() {
    require_root!();
    let fixture = Fixture::new();
    let mut shell = Shell::start(&fixture);
    for way in fixture.ways() {
        let script = r#"echo ready $$ $PPID; read a; echo "got $a"; read a; exit $a"#;
        shell.types(&format!("{way} sh -c '{script}'\n"));
        let both = shell.pids();
        shell.types(CTRL_Z);
        assert!(shell.reads(PROMPT).contains("Stopped"));
        wait_until("both to stop", || both.iter().all(|pid| state(*pid) == 'T'));

        shell.types("bg; wait %%; echo status=$?.\n");
        shell.reads(&format!("status={}.", 128 + libc::SIGTTIN));
        shell.reads(PROMPT);

        shell.types("fg\n");
        wait_until("both to go on", || both.iter().all(|pid| state(*pid) != 'T'));
        shell.types("one\n");
        shell.reads("got one");
        shell.types("7\n");
        shell.reads(PROMPT);
        shell.has_status(7);
        fixture.take_summary();
    }
}

#[test]
fn a_command_that_makes_a_group_of_its_own_keeps_the_terminal() {
    require_root!();
    let fixture = Fixture::new();
    let mut shell = Shell::start(&fixture);
    for way in &fixture.ways()[..2] {
        let script = "read a; echo ready $$; read a; exit $a";
        shell.types(&format!("{way} timeout 1h sh -c '{script}'\none\n"));
        let reader = shell.pids()[0];
        shell.types(CTRL_Z);
        assert!(shell.reads(PROMPT).contains("Stopped"));
        shell.types("fg\n");
        wait_until("it to go on", || state(reader) != 'T');
        shell.runs("7");
        shell.has_status(7);
        fixture.take_summary();
    }
}
