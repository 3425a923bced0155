//! The table, in a file and on a terminal.

use std::process::Command;

use trident_tests::{Process, require_root, trident, trident_path, workload_path};

/// Sets a terminal's title, rings its bell, and starts a line and a control sequence.
const CONTROL_CHARACTERS: &str = "<\x1b]0;t\x07\r\n\u{9b}2J>";

/// What a terminal of 80 columns receives while a task takes the name `name`.
fn on_terminal(name: &str, options: &str, variables: &[(&str, &str)]) -> String {
    let line =
        format!(r#"stty cols 80 rows 24; "$BIN" -I 100ms {options} -- "$WORK" rename "$NAME""#);
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    script.env("BIN", trident_path()).env("WORK", workload_path()).env("NAME", name);
    script.env_remove("NO_COLOR").env_remove("SUDO_UID").env_remove("SUDO_USER");
    script.env("SHELL", "/bin/sh").env("TERM", "xterm").envs(variables.iter().copied());
    Process::spawn(&mut script).wait().expect_status(0).stdout
}

fn has_colour(text: &str) -> bool {
    text.split("\x1b[").skip(1).any(|sequence| {
        let rest = sequence.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        rest.starts_with('m') && sequence.starts_with(|c| ('1'..='9').contains(&c))
    })
}

#[test]
fn the_table_names_the_busiest_tasks_in_80_columns_without_colour() {
    require_root!();
    let table =
        Process::run(trident("--").arg(workload_path()).arg("demo")).expect_status(0).stderr;
    assert!(table.lines().all(|line| line.chars().count() <= 80), "{table}");
    assert!(!table.contains('\x1b'), "{table:?}");
    assert!(table.matches("number-cruncher").count() > 1, "live, and in the summary: {table}");
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    require_root!();
    let coloured = on_terminal("plain", "", &[]);
    assert!(has_colour(&coloured), "{coloured:?}");
    let plain = on_terminal("plain", "", &[("NO_COLOR", "1")]);
    assert!(plain.contains("plain") && !has_colour(&plain), "{plain:?}");
}

#[test]
fn control_characters_in_a_name_never_reach_the_terminal() {
    require_root!();
    for format in ["table", "json", "csv"] {
        let text = on_terminal(CONTROL_CHARACTERS, &format!("--format {format}"), &[]);
        assert!(text.contains("]0;t"), "the task is missing: {text:?}");
        for raw in ["\x1b]", "\x07", "\r\r", "\u{9b}"] {
            assert!(!text.contains(raw), "{raw:?} in the {format}: {text:?}");
        }
    }
}
