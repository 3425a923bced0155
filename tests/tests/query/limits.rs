//! The memory and disk space that a query may use, and the order of its arguments.

use std::process::{Command, Stdio};

use trident_tests::{succeed, trident, trident_path};

use crate::site::Site;

/// The numbers from 1 on, as the column `i` of `n`.
fn numbers(last: u32) -> String {
    format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {last})")
}

fn sort(rows: u32, bytes: u32) -> String {
    let sorted = format!("SELECT zeroblob({bytes}) || i AS b FROM n ORDER BY -i");
    format!("{} SELECT length(b) FROM ({sorted} LIMIT -1 OFFSET 1)", numbers(rows))
}

/// Runs a query with its memory limited to `mebibytes`. Returns the exit status and stderr.
fn within(mebibytes: u64, site: &Site, sql: &str) -> (Option<i32>, String) {
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={}", mebibytes << 20)).arg(trident_path()).arg("query");
    let ended = command.args(&site.files).arg(sql).stdout(Stdio::null()).output().unwrap();
    (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
}

#[test]
fn a_query_that_needs_too_much_is_refused_with_the_limit() {
    let site = Site::new(1);
    let columns = |each: &dyn Fn(u32) -> String| (0..20).map(each).collect::<Vec<_>>().join(",");
    let concats = columns(&|at| format!("length(group_concat(hex(zeroblob(5e5)), '{at}'))"));
    let maxima = columns(&|at| format!("length(max(zeroblob(4e7 + {at}) || i))"));
    for (sql, limit) in [
        (format!("{} SELECT {maxima} FROM n", numbers(2)), "512 MiB of memory"),
        (format!("{} SELECT {concats} FROM n", numbers(40)), "512 MiB of memory"),
        (
            format!("{} SELECT length(group_concat(hex(zeroblob(5e5)))) FROM n", numbers(99)),
            "64 MiB",
        ),
        ("SELECT hex(zeroblob(2e7)), hex(zeroblob(2e7))".to_owned(), "64 MiB"),
        (sort(2500, 1_000_000), "temporary files than 1 GiB"),
    ] {
        let (status, stderr) = within(2048, &site, &sql);
        assert!(status == Some(1) && stderr.contains(limit), "{sql}: {status:?} {stderr}");
    }
}

#[test]
fn a_table_of_long_texts_and_a_large_sort_need_little_memory() {
    let site = Site::new(1);
    let texts = format!("{} SELECT printf('%.*c', 100000, 'x') FROM n", numbers(1000));
    for sql in [texts, sort(1000, 200_000)] {
        assert_eq!(within(64, &site, &sql), (Some(0), String::new()), "{sql}");
    }
}

#[test]
fn options_may_stand_anywhere_among_the_arguments() {
    let site = Site::new(2);
    let sql = "SELECT count(*) AS n FROM jobs";
    let run = |words: &str| {
        let words = words.split(' ').map(|word| if word == "SQL" { sql } else { word });
        succeed(trident("").args(words).current_dir(site.path()))
    };
    for words in [
        "query --format csv --job alpha 0.trident 1.trident SQL",
        "query 0.trident 1.trident --format csv --job alpha SQL",
        "query 0.trident --job alpha 1.trident SQL --format csv",
        "query 0.trident --format=csv 1.trident --job alpha -- SQL",
        "query SQL --job alpha 0.trident --format csv 1.trident",
    ] {
        assert_eq!(run(words), "n\n2\n", "{words}");
    }
    for (usual, mixed) in [
        ("report 0.trident 1.trident --format csv", "report 0.trident --format csv 1.trident"),
        ("compare 0.trident 1.trident --job beta", "compare 0.trident --job beta 1.trident"),
    ] {
        assert_eq!(run(usual), run(mixed));
    }
    run("export --to parquet 0.trident -o fleet 1.trident");
    assert_eq!(site.path().join("fleet/runs/date=2026-03-01").read_dir().unwrap().count(), 2);
    std::fs::copy(site.path().join("perf.csv"), site.path().join("more.csv")).unwrap();
    run("import perf.csv -o both.trident more.csv");
    assert_eq!(run("query both.trident --format csv SQL"), "n\n4\n");
}
