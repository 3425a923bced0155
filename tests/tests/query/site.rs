//! A folder of recordings from simulated hosts, whose counts are known.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use trident_tests::{Folder, sql, succeed, trident};

/// 2026-03-01T23:59:58Z, so that the last of three intervals falls on the next day.
pub const START: i64 = 1_772_409_598;
/// The cycles of each job in each second.
pub const CYCLES: u64 = 1_000_000;
/// The branches of each job in each second, a number that a double cannot hold.
pub const BRANCHES: u64 = (1 << 53) + 1;

pub struct Site {
    folder: Folder,
    pub files: Vec<PathBuf>,
}

/// The instructions of each job on the nth host in each second.
pub fn instructions(host: u64) -> u64 {
    500_000 + host * 37 % 101 * 10_000
}

impl Site {
    /// Hosts `node0` and on, each with the jobs `alpha` and `beta` for three seconds.
    pub fn new(hosts: u64) -> Self {
        let mut site = Self { folder: Folder::new(), files: Vec::new() };
        (0..hosts).for_each(|number| site.add(&format!("node{number}"), number));
        site
    }

    /// Like `new`, with the call stacks of `paths.sql` on each host.
    pub fn with_paths(hosts: u64) -> Self {
        let site = Self::new(hosts);
        site.files.iter().for_each(|file| insert_stacks(file));
        site
    }

    /// Only the job of [`Self::add_ring`].
    pub fn ring() -> Self {
        let mut site = Self::new(0);
        site.add_ring();
        site
    }

    pub fn add(&mut self, host: &str, number: u64) {
        let mut text = String::new();
        for second in 1..=3 {
            for job in ["alpha", "beta"] {
                let mut line = |value: &dyn ToString, unit, event, percent| {
                    let (value, time) = (value.to_string(), format!("{second}.000000000"));
                    writeln!(text, "{time},{value},{unit},{event},{job},500000000,{percent},,")
                        .unwrap();
                };
                line(&"500.00", "msec", "task-clock", "100.00");
                line(&CYCLES, "", "cycles", "100.00");
                line(&instructions(number), "", "instructions", "100.00");
                line(&BRANCHES, "", "branches", "100.00");
                line(&4000, "", "cache-misses", "25.00");
            }
        }
        self.folder.write("perf.csv", text);
        let file = self.path().join(format!("{}.trident", self.files.len()));
        let mut import = trident("import perf.csv --start 2026-03-01T23:59:58Z -o");
        succeed(import.arg(&file).args(["--host", host]).current_dir(self.path()));
        self.files.push(file);
    }

    /// Adds the job `ring`, with ranks 0 and 1 on `node0` and 2 and 3 on `node1`, in a file for
    /// each. They have split off a communicator in which their order is reversed.
    ///
    /// In each of three seconds a rank makes five calls, 125 ms apart, of 1 ms and 500 instructions:
    /// `MPI_Irecv` of an unknown size from anybody; `MPI_Send` to the next rank, of 1,000 bytes in
    /// the world and of none in that communicator; `MPI_Bcast` of 8 bytes from the first there; and
    /// `MPI_Wait`. Before each, rank n runs 1,000 × (n + 1) instructions.
    pub fn add_ring(&mut self) {
        let both = include_bytes!(
            "../../../trident-userspace/crates/store/src/recording/tests/v4.trident"
        );
        for other in ["node1", "node0"] {
            let file = self.path().join(format!("{}.trident", self.files.len()));
            fs::write(&file, both).unwrap();
            sql::execute(&file, &format!("DELETE FROM stored_runs WHERE host = '{other}'"));
            self.files.push(file);
        }
    }

    /// Brings a file to the current format, by appending a run and deleting that again.
    pub fn upgrade(&self, file: usize) {
        self.folder.write("more.csv", "1.000000000,5,,page-faults,1000,100.00,,\n");
        let words = format!("import more.csv --append --start 2026-03-04T00:00Z -o {file}.trident");
        self.folder.stdout(&words);
        let sql = "DELETE FROM stored_runs WHERE run_id = (SELECT max(run_id) FROM stored_runs)";
        self.edit(file, sql);
    }

    /// Adds to the first file the rows that only a collector records, and a run with the node's
    /// counts.
    pub fn enrich(&self) {
        let text = "1.000000000,S0,1,64.00,MiB,uncore_imc/cas_count_read/,1000000000,100.00,,\n\
                    1.000000000,S0,1,32.00,MiB,uncore_imc/cas_count_write/,1000000000,100.00,,\n";
        self.folder.write("node.csv", text);
        let words =
            "import node.csv --append --cpu skylakex --start 2026-03-03T00:00Z -o 0.trident";
        self.folder.stdout(words);
        let rows = "
            INSERT INTO stored_notes VALUES (1, 'no_pmu', 'A note.');
            INSERT INTO stored_gaps VALUES (1, 1772409598100, 1772409598350, 'the disk was full');
            INSERT INTO stored_markers VALUES (1, 1772409599001, 'solve');
            INSERT INTO stored_tasks
            SELECT group_key, (SELECT min(job_id) FROM stored_jobs), 40, 40 + group_key, 'solver', 0,
                   NULL, 0, 0, 1, CASE WHEN sum(event = 'cpu-time') THEN 7 END,
                   '[[' || group_key || ',900,300,' || group_concat(7) || ']]'
            FROM stored_series GROUP BY group_key";
        self.edit(0, rows);
        insert_stacks(&self.files[0]);
    }

    pub fn edit(&self, file: usize, sql: &str) {
        sql::execute(&self.files[file], sql);
    }

    pub fn path(&self) -> &Path {
        self.folder.dir()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = trident(words);
        command.args(&self.files).current_dir(self.path());
        command
    }

    pub fn text(&self, options: &str, sql: &str) -> String {
        succeed(self.command(&format!("query {options}")).arg(sql))
    }

    pub fn rows(&self, sql: &str) -> Vec<Value> {
        let text = self.text("--format json", sql);
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The message with which `sql` fails.
    pub fn error(&self, sql: &str) -> String {
        let output = self.command("query").arg(sql).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b""[..]), "{sql}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn insert_stacks(file: &Path) {
    sql::execute(file, include_str!("paths.sql"));
}
