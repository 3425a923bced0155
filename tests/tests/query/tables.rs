//! What the tables hold, and how results are written.

use std::io::Read;
use std::process::{Command, Stdio};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use serde_json::{Value, json};
use trident_tests::{succeed, trident_path};

use crate::site::{START, Site};

#[test]
fn each_table_equals_the_view_that_a_plain_client_reads() {
    let site = Site::new(1);
    site.enrich();
    let client = Connection::open(&site.files[0]).unwrap();
    let batch = r#"
        UPDATE stored_jobs SET start_ms = 1772409598001, end_ms = 1772409599002, batch = '{"scheduler":
            "slurm", "id": "42", "title": "fit", "user": "ada", "account": "physics", "uid": 1000,
            "cpus": 2.0, "memory_bytes": 4096}';
        UPDATE stored_jobs SET batch = NULL, part_of = (SELECT min(job_id) FROM stored_jobs)
        WHERE name = 'beta'"#;
    client.execute_batch(batch).unwrap();
    let views = "runs jobs parts tasks job_counters part_counters node_counters task_counters \
                 call_paths path_frames path_counters notes gaps markers";
    compare_views(&site, &client, views);
}

#[test]
fn the_mpi_totals_equal_their_views_too() {
    let mut site = Site::ring();
    site.files.pop();
    site.upgrade(0);
    let client = Connection::open(&site.files[0]).unwrap();
    let odd = "
        UPDATE stored_ranks SET since_ms = 1772409598001, library = '', fate = rank, world = NULL;
        UPDATE stored_ranks SET probed = rank;
        INSERT INTO stored_traffic SELECT rank_id, operation_id, 1, 0, 0, 2, 0 FROM stored_operations WHERE kind = 0;
        UPDATE stored_traffic SET bytes = 0 WHERE rank_id = 2;
        UPDATE stored_operations SET kind = 3 + operation_id, instructions = NULL WHERE rank_id = 1;
        UPDATE stored_operations SET kind = 7 WHERE rank_id = 2 AND name = 'MPI_Wait';
        UPDATE stored_traffic SET number = 64 WHERE rank_id = 1 AND class = 0 AND number = 4";
    client.execute_batch(odd).unwrap();
    compare_views(&site, &client, "mpi_ranks mpi_operations mpi_sizes");
}

fn compare_views(site: &Site, client: &Connection, views: &str) {
    for view in views.split(' ') {
        let sql = format!("SELECT * FROM {view}");
        let mut statement = client.prepare(&sql).unwrap();
        let names: Vec<String> = statement.column_names().into_iter().map(Into::into).collect();
        let object = |row: &Row| {
            let cell = |name: &str| match row.get_ref_unwrap(name) {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                text => text.as_str().unwrap().into(),
            };
            Ok(names.iter().map(|name| (name, cell(name))).collect::<Value>().to_string())
        };
        let mut expected: Vec<_> =
            statement.query_map([], object).unwrap().map(Result::unwrap).collect();
        let mut found: Vec<_> = site.rows(&sql).iter().map(Value::to_string).collect();
        expected.sort();
        found.sort();
        assert!(!expected.is_empty(), "{view} is empty");
        assert_eq!(found, expected, "{view}");
    }
}

#[test]
fn metrics_are_derived_for_each_interval_and_only_where_measured() {
    let sql = "SELECT time, metric, value, seconds, cpu_seconds FROM job_metrics
               WHERE job = 'beta' AND metric IN ('ipc', 'retiring') ORDER BY time";
    let row = |second| {
        let time = (START + second) as f64;
        json!({"time": time, "metric": "ipc", "value": 0.5, "seconds": 1.0, "cpu_seconds": 0.5})
    };
    assert_eq!(Site::new(1).rows(sql), [1, 2, 3].map(row));
}

#[test]
fn thirty_files_keep_their_ids_apart_with_fewer_descriptors() {
    let site = Site::new(30);
    let sql =
        "SELECT count(*), count(DISTINCT job_id), count(DISTINCT run_id), sum(c.host = r.host)
               FROM job_counters c JOIN jobs USING (job_id) JOIN runs r USING (run_id)
               WHERE event = 'cycles'";
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 16 && exec \"$@\"", "sh"]).arg(trident_path());
    // The first file is named twice.
    command.args(["query", "--format=csv"]).args(&site.files).arg(&site.files[0]).arg(sql);
    assert_eq!(succeed(&mut command).lines().last(), Some("180,60,30,180"));
}

#[test]
fn a_table_that_is_only_joined_is_filled() {
    let rows = Site::new(2).rows("SELECT count(*) AS n FROM \"JOBS\" JOIN Runs USING (run_id)");
    assert_eq!(rows, [json!({"n": 4})]);
}

#[test]
fn job_and_times_narrow_the_tables() {
    let options = format!("--format csv --job beta --since {} --until {}", START + 1, START + 2);
    let sql = "SELECT job, time FROM job_counters WHERE event = 'cycles'";
    assert_eq!(Site::new(1).text(&options, sql), format!("job,time\nbeta,{}.0\n", START + 2));
}

const SQL: &str = "SELECT '=1+1' AS a, -2 AS a, 'x' || char(27, 10) AS c, NULL AS d, 0.25 AS e";

#[test]
fn text_stays_text_in_every_format() {
    let site = Site::new(1);
    assert_eq!(site.text("--format csv", SQL), "a,a_2,c,d,e\n'=1+1,-2,x\\u{1b}\\n,,0.25\n");
    assert_eq!(
        site.text("--format json", SQL).trim_end(),
        r#"{"a":"=1+1","a_2":-2,"c":"x\u001b\n","d":null,"e":0.25}"#
    );
    let table = [
        r"a     a_2  c          d     e",
        r"----  ---  ---------  -  ----",
        r"=1+1   -2  x\u{1b}\n  -  0.25",
    ];
    assert_eq!(site.text("", SQL).lines().collect::<Vec<_>>(), table);
}

#[test]
fn an_endless_result_streams_and_ends_quietly_with_its_pipe() {
    let site = Site::new(1);
    for format in ["table", "json", "csv"] {
        let mut command = site.command(&format!("query --format {format}"));
        command.arg("WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{format}");
    }
}
