//! Real machines' files, from the folder that `TRIDENT_REFERENCE` names.

use std::fs;

use trident_tests::require_reference;

use crate::Imported;

/// Every stored count, including repeats, with its event's name in lower case.
fn counts(imported: &Imported) -> Vec<(String, f64)> {
    let from = "FROM stored_counts WHERE event != 'cpu-time' AND event NOT LIKE 'printed/%'";
    let events = imported.column(&format!("SELECT lower(event) {from}"));
    events.into_iter().zip(imported.column(&format!("SELECT value {from}"))).collect()
}

#[test]
fn every_recording_has_the_counts_of_the_reference() {
    let folder = require_reference!();
    let checks = fs::read_to_string(folder.join("checks.tsv")).unwrap();
    let mut checked = 0;
    for file in folder.join("recordings").read_dir().unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        let stored = counts(&Imported::file(&file.path(), ""));
        assert!(!stored.is_empty(), "{name}");
        for row in checks.lines().map(|line| line.split('\t').collect::<Vec<_>>()) {
            let what = row[5].strip_prefix("count of ").or(row[5].strip_prefix("sum of "));
            let Some(what) = what.filter(|_| row[0] == name) else { continue };
            let event = what.split(' ').next().unwrap().to_lowercase();
            let expected: f64 = row[3].parse().unwrap();
            let matches = |(stored, value): &(String, f64)| {
                stored.contains(&event) && (value - expected).abs() < 1e-6
            };
            assert!(stored.iter().any(matches), "{name}: {event} = {expected} in {stored:?}");
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}

/// This test has a crude parser of its own: a count's digits come just before its unit and event.
#[test]
fn every_row_of_perfs_tables_is_stored() {
    let folder = require_reference!();
    let mut checked = 0;
    for file in folder.join("recordings").read_dir().unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        if file.path().extension().unwrap() != "txt"
            || name.contains("likwid")
            || name.contains("iostat")
        {
            continue;
        }
        let text = fs::read_to_string(file.path()).unwrap();
        let row = |line: &str| {
            let line = line.trim_start();
            let line = if name.contains("interval") { line.split_once(' ')?.1 } else { line };
            let (number, rest) = line.split_at(line.find(|c: char| c.is_alphabetic() || c == '#')?);
            let digits: String = number.chars().filter(char::is_ascii_digit).collect();
            let value: f64 = digits.parse().ok().filter(|_| !rest.starts_with("seconds"))?;
            Some(match rest.split(' ').next()? {
                "msec" => value * 1e4,
                "MiB" => value / 100.0,
                _ => value,
            })
        };
        let mut expected: Vec<_> = text.lines().filter_map(row).collect();
        let mut stored: Vec<_> =
            counts(&Imported::file(&file.path(), "")).iter().map(|c| c.1).collect();
        expected.sort_by(f64::total_cmp);
        stored.sort_by(f64::total_cmp);
        let agree = expected.iter().zip(&stored).all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(agree && expected.len() == stored.len(), "{name}: {expected:?} {stored:?}");
        checked += stored.len();
    }
    assert!(checked > 100, "{checked}");
}
