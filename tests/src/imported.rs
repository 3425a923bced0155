//! Runs `trident-bpf import`, and queries the resulting recording.

use std::path::Path;

use rusqlite::types::FromSql;

use crate::{Ended, Folder, Process, sql};

pub struct Imported {
    pub ended: Ended,
    pub folder: Folder,
}

impl Imported {
    /// Imports a file into `out.trident`, in a new folder.
    pub fn file(path: &Path, options: &str) -> Self {
        let folder = Folder::new();
        let ended =
            Process::run(folder.trident(&format!("import -o out.trident {options}")).arg(path));
        Self { ended, folder }
    }

    /// Imports `text`, from a file named `node7.txt`.
    pub fn text(text: impl AsRef<[u8]>, options: &str) -> Self {
        let folder = Folder::new();
        folder.write("node7.txt", text);
        Self::file(&folder.path("node7.txt"), options)
    }

    /// The first column of each row.
    #[track_caller]
    pub fn column<T: FromSql>(&self, sql: &str) -> Vec<T> {
        assert!(self.ended.status.success(), "{}", self.ended.stderr);
        sql::column(&self.folder.path("out.trident"), sql)
    }

    /// The event's count over all jobs and intervals.
    #[track_caller]
    pub fn total(&self, event: &str) -> i64 {
        self.column(&format!("SELECT sum(value) FROM job_counters WHERE event = '{event}'"))[0]
    }
}
