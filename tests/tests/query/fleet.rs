//! Other engines read an exported dataset, by the manual's own commands.

use std::process::Command;
use std::{env, fs};

use trident_tests::{succeed, trident, trident_path};

use crate::manual::blocks;
use crate::site::{BRANCHES, CYCLES, Site, instructions};

/// The answer of each of the manual's three commands, as rows of cells without a heading.
fn answers(site: &Site, sql: &str) -> Vec<Vec<Vec<String>>> {
    let engines = env::var("TRIDENT_ENGINES").expect("run this by `cargo xtask accept fleet`");
    let binaries = trident_path().parent().unwrap().display().to_string();
    let path = format!("{engines}:{binaries}:{}", env::var("PATH").unwrap());
    fs::write(site.path().join("fleet.sql"), sql).unwrap();
    let answer = |script| {
        let mut shell = Command::new("sh");
        let text = succeed(shell.args(["-c", script]).env("PATH", &path).current_dir(site.path()));
        let rows = text.lines().filter(|line| !line.starts_with("host,"));
        rows.map(|line| line.split([',', '\t']).map(Into::into).collect()).collect()
    };
    blocks("sh").into_iter().map(answer).collect()
}

#[test]
#[ignore = "slow, and needs DuckDB and Spark: cargo xtask accept fleet"]
fn duckdb_spark_and_query_find_what_was_simulated_on_100_hosts() {
    let mut site = Site::new(99);
    site.add("rack 1/n=99%", 99);
    for part in [&site.files[..60], &site.files[40..]] {
        succeed(trident("export --to parquet -o fleet").args(part).current_dir(site.path()));
    }
    let mut hosts: Vec<u64> = (0..100).collect();
    hosts.sort_by_key(|host| instructions(*host));
    let known = |host| {
        let name = if host == 99 { "rack 1/n=99%".to_owned() } else { format!("node{host}") };
        vec![name, "2".to_owned(), format!("{:?}", instructions(host) as f64 / CYCLES as f64)]
    };
    let known: Vec<_> = hosts.into_iter().map(known).collect();
    assert_eq!(answers(&site, blocks("sql")[16]), [known.clone(), known.clone(), known]);

    let exact = "SELECT count(DISTINCT job_id), count(*), min(exact_value), max(exact_value)
                 FROM read_parquet('fleet/job_counters/*/*/*') c JOIN read_parquet('fleet/jobs/*/*/*') j
                 USING (job_id) WHERE event = 'branches'";
    assert_eq!(duckdb(&site, exact), format!("200,600,{BRANCHES},{BRANCHES}"));
}

#[test]
#[ignore = "needs DuckDB: cargo xtask accept fleet"]
fn duckdb_joins_the_call_stacks_of_two_hosts_with_their_frames() {
    let site = Site::with_paths(2);
    succeed(&mut site.command("export --to parquet -o fleet"));
    let sql = "SELECT count(DISTINCT path_id), sum(samples), round(sum(cpu_seconds), 9), max(path)
               FROM read_parquet('fleet/call_paths/*/*/*') p JOIN read_parquet('fleet/path_frames/*/*/*') f
               USING (path_id) WHERE kind = 'inlined'";
    assert_eq!(duckdb(&site, sql), "4,24,2.4,main;app.c:33;solve;loop at app.c:12;dot;app.c:6");
}

#[test]
#[ignore = "needs DuckDB: cargo xtask accept fleet"]
fn duckdb_finds_each_pair_of_ranks_alike_in_the_totals_and_the_trace() {
    let site = Site::ring();
    succeed(&mut site.command("export --to parquet -o fleet"));
    let sql = "SELECT count(*), sum(c.bytes), sum(DISTINCT p.bytes), count(DISTINCT peer)
               FROM read_parquet('fleet/mpi_calls/*/*/*') c JOIN read_parquet('fleet/mpi_peers/*/*/*') p
               USING (job_id, rank, operation, peer) WHERE kind = 'send'";
    assert_eq!(duckdb(&site, sql), "24,12000,3000,4");
}

fn duckdb(site: &Site, sql: &str) -> String {
    let mut duckdb = Command::new(env::var("TRIDENT_ENGINES").unwrap() + "/duckdb");
    succeed(duckdb.args(["-csv", "-noheader", "-c", sql]).current_dir(site.path())).trim().into()
}
