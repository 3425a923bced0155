//! prmon's files of several years.

use serde_json::Value;

use crate::{PRMON, check, import, import_saying, run};

const CPU: &str = "cpu_seconds FROM jobs";
const TRACE: &str = "Time\twtime\tstime\tutime\tpss\tgpufbmem\n\
                     1700000010\t10\t1\t4\t100\t2048\n\
                     1700000040\t40\t5\t55\t300\t4096\n";

#[test]
fn user_and_system_time_are_the_jobs_cpu_time_in_every_output() {
    let folder = import(TRACE, "");
    check(&folder, CPU, 60.0);
    let report = |options| run(&folder, options).expect_status(0).stdout;
    let table = report("report out.trident");
    assert!(table.contains("It kept 1.50 CPUs busy."), "{table}");
    let json = report("report out.trident --format json");
    let summary: Value = serde_json::from_str(json.lines().last().unwrap()).unwrap();
    assert_eq!(summary["jobs"][0]["cpu_seconds"], 60.0, "{summary}");
    import_saying(PRMON, "", 0, "the CPU time is utime alone");
}

#[test]
fn the_first_versions_header_is_lined_up_and_a_reaped_childs_time_counts_once() {
    let header = "Time\t\tVMEM\tPSS\trchar\trbytes\tutime\tstime\tcutime\tcstime\twtime\n";
    let rows = "1520000010\t900\t300\t7\t4096\t8.5\t0.5\t0\t0\t10\n\
                1520000020\t900\t100\t9\t8192\t1.25\t0.25\t10\t1\t20\n";
    for rows in [rows, &rows.replace('\n', "\t\n")] {
        let folder = import(format!("{header}{rows}"), "");
        check(&folder, CPU, 12.5);
        check(&folder, "max(value) FROM job_counters WHERE event = 'peak_pss'", 300.0 * 1024.0);
        check(&folder, "sum(value) FROM job_counters WHERE event = 'read_bytes'", 8192.0);
    }
}

#[test]
fn two_runs_in_one_file_add_up() {
    let both = format!("{TRACE}{}", TRACE.replace("17000000", "17000001"));
    check(&import_saying(&both, "", 0, "2 runs"), CPU, 120.0);
}

#[test]
fn what_was_counted_before_the_first_row_is_kept_or_said_to_be_left_out() {
    check(&import(TRACE.replace("\t10\t", "\t\t"), ""), CPU, 60.0);
    let timeless = "Time\tVMEM\tPSS\trchar\n1520000010\t9\t3\t7\n1520000020\t9\t3\t8\n";
    import_saying(timeless, "", 0, "there is no wtime");
}

#[test]
fn the_json_summary_gives_totals_means_and_peaks() {
    let indented = "{\n  \"Avg\": {\n    \"pss\": 200.5,\n    \"rchar\": 10\n  },\n  \"Max\": {\n    \
                    \"pss\": 300,\n    \"rchar\": 400,\n    \"stime\": 5,\n    \"utime\": 55,\n    \
                    \"wtime\": 40\n  }\n}\n";
    let old = r#"{"Max":{"maxPSS":300,"totRCHAR":400,"totUTIME":50,"totSTIME":5,"totCUTIME":5,
                  "totWTIME":40},"Avg":{"avgPSS":200.5}}"#;
    for text in [indented, &old.replace('\n', "")] {
        let folder = import(text, "");
        check(&folder, CPU, 60.0);
        check(&folder, "end_time - start_time FROM runs", 40.0);
        for (event, value) in [("rchar", 400.0), ("pss", 205_312.0), ("peak_pss", 307_200.0)] {
            check(&folder, &format!("value FROM job_counters WHERE event = '{event}'"), value);
        }
    }
    import_saying(&indented.replace("wtime", "other"), "", 1, "prmon --json-summary");
}

#[test]
fn another_tools_file_is_not_taken_for_prmons_by_one_column() {
    import_saying("time,rss\n1700000000,4096\n1700000001,8192\n", "", 1, "--trace-format");
}
