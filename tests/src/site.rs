//! What the service needs of a node: a configuration, systemd's notification socket, and one
//! running job.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::types::FromSql;
use rustix::process::Signal;

use crate::{Cgroup, Ended, Folder, Process, Workload, sql, succeed, trident};

pub struct Site {
    pub job: Cgroup,
    pub batch: Cgroup,
    folder: Folder,
    systemd: UnixDatagram,
}

impl Site {
    /// `keys` are lines of TOML for the configuration.
    pub fn new(keys: &str) -> Self {
        let (batch, folder) = (Cgroup::unique(), Folder::new());
        let systemd = UnixDatagram::bind(folder.path("notify")).expect("a socket");
        systemd.set_nonblocking(true).expect("a socket");
        let site = Self { job: batch.child("run-1"), batch, folder, systemd };
        site.configure(keys);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    /// `keys` are lines of TOML, which replace the usual ones of the same names.
    pub fn configure(&self, keys: &str) {
        let usual = [
            ("jobs", "true".to_owned()),
            ("quiet", "true".to_owned()),
            ("interval", "'100ms'".to_owned()),
            ("job-pattern", format!(r"'{}/run-\d+'", self.batch.name())),
            ("output-dir", format!("'{}'", self.path("recordings").display())),
            ("control-dir", format!("'{}'", self.path("control").display())),
        ];
        let is_given = |key| keys.lines().any(|line| line.split(' ').next() == Some(key));
        let usual = usual.iter().filter(|(key, _)| !is_given(*key));
        let lines: Vec<_> = usual.map(|(key, value)| format!("{key} = {value}")).collect();
        let text = format!("{keys}\n{}\n", lines.join("\n"));
        self.folder.write("config.toml", text);
    }

    pub fn command(&self) -> Command {
        let mut command = trident("--config");
        command.arg(self.path("config.toml")).env("NOTIFY_SOCKET", self.path("notify"));
        command
    }

    pub fn start(&self) -> Process {
        self.ready(Process::spawn(&mut self.command()))
    }

    pub fn ready(&self, service: Process) -> Process {
        self.wait_for_state(&service, "READY=1");
        service
    }

    /// Waits until the service sends `state` to systemd. Earlier messages are discarded.
    pub fn wait_for_state(&self, service: &Process, state: &str) {
        let mut message = [0; 256];
        service.wait_for(state, || {
            while let Ok(length) = self.systemd.recv(&mut message) {
                if message[..length].starts_with(state.as_bytes()) {
                    return true;
                }
            }
            false
        });
    }

    pub fn reload(&self, service: &Process, keys: &str) {
        self.configure(keys);
        service.signal(Signal::HUP);
        self.wait_for_state(service, "RELOADING=1\nMONOTONIC_USEC=");
        self.wait_for_state(service, "READY=1");
    }

    pub fn stop(&self, service: Process) -> Ended {
        service.signal(Signal::TERM);
        self.wait_for_state(&service, "STOPPING=1");
        service.wait().expect_status(0)
    }

    /// Runs `pause` or `resume`, and returns its output.
    pub fn control(&self, words: &str) -> String {
        succeed(trident(words).arg("--control-dir").arg(self.path("control")))
    }

    /// Held processes in the job. When released, each takes a different number of faults.
    pub fn work<const N: usize>(&self) -> [Workload; N] {
        std::array::from_fn(|n| Workload::held_in(&self.job, &format!("faults {}", 1000 << n)))
    }

    /// The recordings in a folder, sorted by name.
    pub fn files(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_recording = |path: &PathBuf| path.extension().is_some_and(|end| end == "trident");
        let mut files: Vec<_> = paths.filter(is_recording).collect();
        files.sort();
        files
    }

    pub fn recordings(&self) -> Vec<PathBuf> {
        Self::files(&self.path("recordings"))
    }

    /// The first column of the rows of every recording.
    pub fn ask<T: FromSql>(&self, sql: &str) -> Vec<T> {
        self.recordings().iter().flat_map(|path| Self::ask_file(path, sql)).collect()
    }

    /// The first column of the rows. A recording that is still being created has no rows.
    pub fn ask_file<T: FromSql>(path: &Path, sql: &str) -> Vec<T> {
        let version: u32 = sql::value(path, "PRAGMA user_version");
        if version == 0 { Vec::new() } else { sql::column(path, sql) }
    }

    /// An event's total for one job in one recording.
    pub fn count(path: &Path, job: &Cgroup, event: &str) -> i64 {
        let sql = format!(
            "SELECT value FROM job_counters JOIN jobs USING (job_id)
             WHERE event = '{event}' AND cgroup = '{}'",
            job.path()
        );
        Self::ask_file::<i64>(path, &sql).iter().sum()
    }

    /// The job's page faults in all recordings.
    pub fn faults(&self) -> i64 {
        self.recordings().iter().map(|path| Self::count(path, &self.job, "page-faults")).sum()
    }
}
