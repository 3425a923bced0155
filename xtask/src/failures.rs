//! Collects the messages of failed tests to repeat them at the end, as CI may keep only a log's tail.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result, ensure};

/// How many tests' messages are repeated, and how many characters of each.
const MAX_TESTS: usize = 8;
const MAX_CHARACTERS: usize = 2000;

/// Runs a test executable. If it fails, the error has its panic messages.
pub fn run_tests(command: xshell::Cmd) -> Result<()> {
    let shown = command.to_string();
    eprintln!("$ {shown}");
    let mut command = Command::from(command);
    let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child = started.with_context(|| format!("cannot run `{shown}`"))?;
    let mut pipe = child.stdout.take().context("the tests have no stdout")?;
    let (sender, pieces) = mpsc::channel();
    thread::spawn(move || -> Result<()> {
        let mut buffer = [0; 4096];
        // Reading by lines would hide a running test's name, whose line ends when the test does.
        while let count @ 1.. = pipe.read(&mut buffer)? {
            io::stdout().write_all(&buffer[..count])?;
            io::stdout().flush()?;
            sender.send(buffer[..count].to_vec())?;
        }
        Ok(())
    });
    let status = child.wait()?;
    // A process that a failed test has left behind may keep the pipe open.
    let deadline = Instant::now() + Duration::from_secs(2);
    let next = || pieces.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
    let output: Vec<u8> = iter::from_fn(next).flatten().collect();
    ensure!(
        status.success(),
        "{status} of `{shown}`{}",
        messages(&String::from_utf8_lossy(&output))
    );
    Ok(())
}

/// The harness's section on failures, with each test's part cut short.
fn messages(output: &str) -> String {
    let section = output.split_once("\nfailures:\n").map_or("", |(_, section)| section);
    let (messages, names) = section.rsplit_once("\nfailures:\n").unwrap_or((section, ""));
    let mut text = String::new();
    for message in messages.split("\n---- ").skip(1).take(MAX_TESTS) {
        // What the test printed before it panicked is in the log already.
        let (name, printed) = message.split_once('\n').unwrap_or((message, ""));
        let panic = printed.find("thread '").map_or(printed, |at| &printed[at..]);
        let panic = panic.split_once("\nstack backtrace:").map_or(panic, |(start, _)| start).trim();
        let _ = write!(text, "\n---- {name}\n{panic:.MAX_CHARACTERS$}");
    }
    if !names.is_empty() {
        let _ = write!(text, "\nfailures:\n{:.MAX_CHARACTERS$}", names.trim_end());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::messages;

    #[test]
    fn each_failure_keeps_the_start_of_its_message() {
        let output = format!(
            "test a ... FAILED\ntest b ... FAILED\ntest c ... ok\n\nfailures:\n\n\
             ---- a stdout ----\nchatter\n\nthread 'a' panicked at a.rs:1:1:\nfirst{}\n\n\
             ---- b stdout ----\n\nthread 'b' panicked at b.rs:2:2:\nsecond\nstack backtrace:\nchatter\n\n\n\
             failures:\n    a\n    b\n\ntest result: FAILED. 1 passed; 2 failed\n",
            "é".repeat(100_000)
        );
        let kept = messages(&output);
        for part in ["a.rs:1:1:\nfirst", "b.rs:2:2:\nsecond", "    a\n    b"] {
            assert!(kept.contains(part), "{kept}");
        }
        assert!(kept.len() < 5000 && !kept.contains("test c") && !kept.contains("chatter"));
        assert_eq!(messages("test a ... "), "");
    }
}
