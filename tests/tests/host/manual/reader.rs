//! Runs one page's commands as a reader would: in order, in a new folder.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use trident_tests::{Folder, Process, log_skip};

use super::fixture::Fixture;
use crate::prometheus::free_port;

/// The options of a run that goes on until it is stopped.
const WATCHES: [&str; 5] = ["--all", "--cgroup", "--config", "--jobs", "--pid"];

/// The program that a command runs, ignoring sudo and variables.
pub fn program(command: &str) -> &str {
    command.split(' ').find(|&word| word != "sudo" && !word.contains('=')).unwrap_or_default()
}

fn watches(command: &str) -> bool {
    let first = command.strip_prefix("sudo trident-bpf ").unwrap_or_default();
    first.starts_with('-') && first.split(' ').any(|word| WATCHES.contains(&word))
}

struct Reader<'a> {
    /// A collector that is counting, and the shell that started it.
    watching: Option<(Pid, Process)>,
    fixture: &'a Fixture,
    folder: Folder,
    port: u16,
}

/// Runs the commands, and panics at the first that fails.
pub fn follow(fixture: &Fixture, commands: &[String]) {
    let folder = Folder::new();
    fixture.copy_files(folder.dir(), commands);
    let mut reader = Reader { watching: None, fixture, folder, port: free_port() };
    for command in commands {
        // A curl command queries the collector that the previous line started.
        if program(command) != "curl" {
            reader.interrupt();
        }
        reader.enter(command);
    }
    reader.interrupt();
}

impl Reader<'_> {
    /// The command with this test's process, port and folders in place of the manual's.
    fn adapted(&self, command: &str) -> String {
        command
            .replace("--pid 4242", &format!("--pid {}", self.fixture.running.pid()))
            .replace("--listen 9464", &format!("--listen {}", self.port))
            .replace("127.0.0.1:9464", &format!("127.0.0.1:{}", self.port))
            .replace("/etc/trident-bpf", ".")
            .replace("/var/lib/trident-bpf/recordings", "nodes")
    }

    fn enter(&mut self, command: &str) {
        let folder = self.folder.dir();
        if command.contains("--perfmon") && !folder.join("perfmon").exists() {
            return log_skip(format_args!(" {command}: TRIDENT_REFERENCE is not set"));
        }
        let mut shell = self.fixture.shell(&self.adapted(command), folder);
        if command.contains("--perfmon") {
            // Intel's files are refused on any other CPU.
            shell.env("PERF_CPUID", "GenuineIntel-6-8F-8");
        }
        if !watches(command) {
            let ended = Process::run(&mut shell);
            return assert!(ended.status.success(), "{command}: {ended:?}");
        }
        let notify = folder.join("notify");
        let systemd = UnixDatagram::bind(&notify).unwrap();
        systemd.set_nonblocking(true).unwrap();
        let shell = Process::spawn(shell.env("NOTIFY_SOCKET", &notify));
        shell.wait_for("the start of counting", || systemd.recv(&mut [0; 256]).is_ok());
        fs::remove_file(notify).unwrap();
        let pid = fs::read_to_string(folder.join("collector.pid")).unwrap();
        self.watching = Some((Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), shell));
        thread::sleep(Duration::from_millis(100));
    }

    /// Ends the running collector, if any, as Ctrl-C does.
    fn interrupt(&mut self) {
        if let Some((collector, shell)) = self.watching.take() {
            if !shell.has_ended() {
                kill_process(collector, Signal::INT).unwrap();
            }
            shell.wait().expect_status(0);
        }
    }
}

impl Drop for Reader<'_> {
    /// In a pipeline the collector is not the shell, and would outlive a failed test.
    fn drop(&mut self) {
        if let Some((collector, _)) = self.watching.as_ref().filter(|(_, shell)| !shell.has_ended())
        {
            kill_process(*collector, Signal::KILL).ok();
        }
    }
}
