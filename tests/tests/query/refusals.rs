//! Statements that are not run.

use std::fs;

use crate::site::Site;

#[test]
fn only_one_reading_statement_runs_and_no_file_changes() {
    let site = Site::new(1);
    let state = || (fs::read(&site.files[0]).unwrap(), fs::read_dir(site.path()).unwrap().count());
    let before = state();
    for sql in [
        "DELETE FROM jobs",
        "INSERT INTO jobs (name) VALUES ('x') RETURNING name",
        "WITH x AS (SELECT 1) UPDATE jobs SET name = 'x'",
        "DROP TABLE jobs",
        "CREATE TEMP TABLE x (y)",
        "ATTACH 'other.db' AS other",
        "VACUUM",
        "VACUUM INTO 'copy.db'",
        "PRAGMA user_version = 9",
        "PRAGMA writable_schema = ON",
        "BEGIN",
        "SELECT load_extension('none')",
        "SELECT 1; DELETE FROM jobs",
    ] {
        let message = site.error(sql);
        assert!(message.contains("query only reads"), "{sql}: {message}");
    }
    assert!(site.error("SELECT 1; SELECT 2").contains("one statement"));
    assert!(site.error(" ").contains("empty"));
    assert!(site.error("0.trident").contains("must be the SQL"));
    assert!(state() == before);
}

#[test]
fn reading_pragmas_and_table_functions_run() {
    let site = Site::new(1);
    assert_eq!(site.rows("PRAGMA table_info(markers);").len(), 4);
    assert_eq!(site.rows("SELECT name FROM pragma_table_info('markers')").len(), 4);
    assert_eq!(site.rows("SELECT value FROM json_each('[1,2]'); -- done").len(), 2);
}

#[test]
fn an_error_shows_its_place_and_the_names_that_exist() {
    let site = Site::new(1);
    let message = site.error("SELECT host,\n  nmae FROM jobs");
    assert!(message.contains("  line 2:   nmae FROM jobs\n            ^\n"), "{message}");
    assert!(message.contains("jobs are job_id, host, name,"), "{message}");
    let message = site.error("SELECT * FROM job");
    assert!(message.contains('^') && message.contains("runs, jobs, parts"), "{message}");
}

#[test]
fn sql_may_start_with_a_comment() {
    let site = Site::new(1);
    for comment in ["-- hi", "--hi", "--x=1", "---", "--"] {
        let rows = site.rows(&format!("{comment}\nSELECT 7 AS n"));
        assert_eq!(rows, [serde_json::json!({"n": 7})], "{comment}");
    }
    assert!(site.error("-- hi\nDELETE FROM jobs").contains("query only reads"));
}
