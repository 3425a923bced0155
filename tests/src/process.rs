//! A child process that cannot outlive its test, nor hang it.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

/// Only a hang should reach this timeout, even in an emulated guest on a busy host.
const TIMEOUT: Duration = Duration::from_mins(2);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The binary that `variable` names, or else the one that cargo built along with this test.
pub(crate) fn binary(variable: &str, name: &str) -> PathBuf {
    let path = env::var_os(variable).map_or_else(
        || {
            let test = env::current_exe().expect("the test has a path");
            let folder = test.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
            folder.expect("the test is in a folder").join(name)
        },
        PathBuf::from,
    );
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; run `cargo build`, or set {variable}", path.display())
    })
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    Process::run(command).expect_status(0).stdout
}

/// A child that is killed on drop. Its stdin is a pipe, and its output goes to files, so that it
/// never blocks.
pub struct Process {
    child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// The bytes of stdout that `stdout_lines` has read, and the lines in them.
    counted: Mutex<(u64, usize)>,
}

/// The exit status and output of a process.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, None)
    }

    /// Like `spawn`, for a test that handles stdout itself.
    pub fn spawn_writing_to(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        Self::start(command, Some(stdout.into()))
    }

    /// Runs a command to its end, with nothing on its stdin.
    #[track_caller]
    pub fn run(command: &mut Command) -> Ended {
        let mut process = Self::spawn(command);
        process.close_stdin();
        process.wait()
    }

    fn start(command: &mut Command, destination: Option<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let writer = |file: &NamedTempFile| Stdio::from(file.reopen().expect("a second handle"));
        let child = command
            .stdin(Stdio::piped())
            .stdout(destination.unwrap_or_else(|| writer(&stdout)))
            .stderr(writer(&stderr))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, command: format!("{command:?}"), stdout, stderr, counted: Mutex::default() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is our child");
    }

    pub fn write(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is still open");
        stdin.write_all(text.as_bytes()).expect("the process reads its stdin");
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// All that the process has written so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// How many whole lines the process has written so far.
    ///
    /// Only new output is read, or a test that polls would fall ever further behind its collector.
    pub fn stdout_lines(&self) -> usize {
        let (offset, lines) = &mut *self.counted.lock().expect("no reader has panicked");
        let (mut file, mut new) = (self.stdout.reopen().expect("a second handle"), Vec::new());
        file.seek(SeekFrom::Start(*offset))
            .and_then(|_| file.read_to_end(&mut new))
            .expect("stdout");
        *lines += String::from_utf8_lossy(&new).matches('\n').count();
        *offset += new.len() as u64;
        *lines
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// How many perf events the process has open.
    pub fn perf_events(&self) -> usize {
        perf_events(self.pid())
    }

    /// Does not reap the process, so that its accounting in `/proc` can still be read.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let id = WaitId::Pid(Pid::from_child(&self.child));
        waitid(id, options).expect("the process is our child").is_some()
    }

    /// Waits for something that the process should do before it ends.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(&format!("{what} from {}", self.command), || {
            let ended = self.has_ended();
            let done = condition();
            assert!(done || !ended, "{} ended without {what}", self.command);
            done
        });
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        self.wait_for("an exit", || self.has_ended());
        let status = self.child.wait().expect("the process is our child");
        Ended { status, stdout: self.stdout(), stderr: contents(&self.stderr) }
    }

    /// Closes stdin, and waits for the process to succeed.
    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.close_stdin();
        self.wait().expect_status(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when the process is gone already.
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("stderr of {}:\n{}", self.command, contents(&self.stderr));
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn expect_status(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}; stderr:\n{}", self.status, self.stderr);
        self
    }

    /// Checks the exit status, and that stderr contains `cause`.
    #[track_caller]
    pub fn expect_error(&self, code: i32, cause: &str) {
        assert!(
            self.status.code() == Some(code) && self.stderr.contains(cause),
            "{cause}: {self:?}"
        );
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).expect("the file is ours")).into_owned()
}

/// How many perf events the process `pid` has open.
pub fn perf_events(pid: u32) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("it is running");
    let targets = descriptors.flatten().flat_map(|entry| fs::read_link(entry.path()));
    targets.filter(|target| target.as_os_str() == "anon_inode:[perf_event]").count()
}
