//! The files of a dataset. Other engines check what is in them, in `fleet`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use trident_tests::{succeed, trident};

use crate::site::{START, Site};

const EXPORT: &str = "export --to parquet -o fleet";

/// Every file beneath a folder, by its path from there.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            let inner = files(&entry.path()).into_iter();
            found.extend(inner.map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

#[test]
fn a_host_is_one_folder_under_each_utc_day() {
    let mut site = Site::new(0);
    site.add("../a b=%", 0);
    succeed(site.command(EXPORT).env("TZ", "Asia/Tokyo"));
    let files = files(&site.path().join("fleet/job_counters"));
    let folders: Vec<_> = files.keys().map(|path| path.rsplit_once('/').unwrap().0).collect();
    let expected = [1, 2].map(|day| format!("date=2026-03-0{day}/host=..%2Fa%20b%3D%25"));
    assert_eq!(folders, expected);
}

#[test]
fn exports_add_up_to_the_same_dataset_however_they_are_repeated() {
    let mut site = Site::new(2);
    // This recording has the same host and start as another, but different counts.
    site.add("node0", 5);
    succeed(&mut site.command("export --to parquet -o whole"));
    fs::copy(&site.files[0], site.path().join("copy.trident")).unwrap();
    for file in ["2.trident", "0.trident", "1.trident", "copy.trident", "1.trident"] {
        succeed(trident(EXPORT).arg(file).current_dir(site.path()));
    }
    let dataset = files(&site.path().join("fleet"));
    assert_eq!(dataset.keys().filter(|path| path.starts_with("runs/")).count(), 3);
    assert!(dataset == files(&site.path().join("whole")));
}

/// Each rank's calls cross midnight, so the trace comes back to the first day.
#[test]
fn a_trace_is_the_same_exported_whole_or_a_day_at_a_time() {
    let site = Site::ring();
    succeed(&mut site.command("export --to parquet -o whole"));
    for side in ["--until", "--since"] {
        succeed(&mut site.command(&format!("{EXPORT} {side} {}", START + 2)));
    }
    let [whole, days] =
        ["whole", "fleet"].map(|top| files(&site.path().join(top).join("mpi_calls")));
    assert_eq!(whole.len(), 4);
    assert!(whole == days);
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let output = Site::new(1).command("export --to parquet -o perf.csv").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to perf.csv"));
}
