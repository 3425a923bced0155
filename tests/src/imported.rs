//! Runs `trident-bpf import`, and queries the resulting recording.

use std::{fs, path::Path};

use rusqlite::{Connection, types::FromSql};
use tempfile::TempDir;

use crate::{Ended, Process, trident};

pub struct Imported {
    pub ended: Ended,
    pub folder: TempDir,
}

impl Imported {
    /// Imports a file into `out.trident`, in a new folder.
    pub fn file(path: &Path, options: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut command = trident(&format!("import -o out.trident {options}"));
        Self { ended: Process::run(command.arg(path).current_dir(&folder)), folder }
    }

    /// Imports `text`, from a file named `node7.txt`.
    pub fn text(text: impl AsRef<[u8]>, options: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let path = folder.path().join("node7.txt");
        fs::write(&path, text).expect("the folder is writable");
        Self::file(&path, options)
    }

    /// The first column of each row.
    #[track_caller]
    pub fn column<T: FromSql>(&self, sql: &str) -> Vec<T> {
        assert!(self.ended.status.success(), "{}", self.ended.stderr);
        let database = Connection::open(self.folder.path().join("out.trident")).expect("it opens");
        let mut statement = database.prepare(sql).expect("valid SQL");
        let rows = statement.query_map([], |row| row.get(0)).expect("the query runs");
        rows.map(|row| row.expect("a value of this type")).collect()
    }

    /// The event's count over all jobs and intervals.
    #[track_caller]
    pub fn total(&self, event: &str) -> i64 {
        self.column(&format!("SELECT sum(value) FROM job_counters WHERE event = '{event}'"))[0]
    }
}
