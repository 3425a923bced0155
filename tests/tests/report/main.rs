//! `report` and `compare` on imported traces whose sums are worked by hand. No privilege is needed.

mod compare;
mod shared_core;
mod summary;
mod views;

use trident_tests::Folder;

/// 2026-01-01T00:00:00Z.
const START: u64 = 1_767_225_600;

const FORMAT: &str = r#"
[time]
column = "at"
format = "unix"
[entity]
column = "job"
[counters]
events = {}
[gauges]
memory = { unit = "bytes" }
highest = { column = "memory", unit = "bytes", total = "peak" }
"#;

/// Records ten seconds from `offset`, in which `job` has `rate` events a second and holds
/// 100 bytes, or 600 in the fifth.
fn record(folder: &Folder, file: &str, host: &str, job: &str, offset: u64, rate: u64) {
    let row = |second: u64| {
        let memory = match second {
            0 => "",
            5 => "600",
            _ => "100",
        };
        format!("{},{job},{},{memory}\n", START + offset + second, second * rate)
    };
    let rows: String = (0..=10).map(row).collect();
    folder.write("format.toml", FORMAT);
    folder.write("in.csv", format!("at,job,events,memory\n{rows}"));
    let words = format!("import in.csv --trace-format format.toml --host {host} -o {file}");
    folder.stdout(&words);
}
