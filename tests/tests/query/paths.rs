//! Call paths in SQL. `paths.sql` has those that are planted.

use serde_json::json;

use crate::site::Site;

#[test]
fn the_paths_of_two_files_stay_apart_and_share_out_each_jobs_cpu_time() {
    let site = Site::with_paths(2);
    let sql =
        "SELECT host, sum(samples) AS samples, round(sum(cpu_seconds), 9) AS cpu, min(path) AS path
               FROM call_paths JOIN path_frames f USING (path_id, host)
               WHERE f.label = 'loop at app.c:12' GROUP BY host";
    let path = "main;app.c:33;solve;loop at app.c:12;dot;app.c:5";
    let row = |host| json!({"host": host, "samples": 12, "cpu": 1.2, "path": path});
    assert_eq!(site.rows(sql), ["node0", "node1"].map(row));
    let sql =
        "SELECT count(DISTINCT path_id) AS paths, sum(samples * whole) AS whole FROM call_paths";
    assert_eq!(site.rows(sql), [json!({"paths": 8, "whole": 24})]);
    assert_eq!(site.text("--job beta --format json", "SELECT * FROM call_paths"), "");
}

#[test]
fn a_recording_of_format_4_without_call_paths_has_empty_tables_of_them() {
    let mut site = Site::new(0);
    site.add_ring();
    let count = |table| site.rows(&format!("SELECT * FROM {table}")).len();
    assert_eq!(["runs", "call_paths", "path_frames", "path_counters"].map(count), [2, 0, 0, 0]);
}
