//! Imports of traces, read back through the recording's views. They need no privilege.

mod gpus;
mod prmon;
mod saved;

use trident_tests::{Ended, Folder, Process, sql, trident};

const PRMON: &str = include_str!("samples/prmon.txt");
const GPU: &str = include_str!("samples/gpu.csv");
const CERN: &str = include_str!("samples/cern.log");
const QUEUE: &str = include_str!("samples/queue.jsonl");
const QUEUE_FORMAT: &str = include_str!("samples/queue.toml");

fn run(folder: &Folder, words: &str) -> Ended {
    Process::run(trident(words).current_dir(folder).env("TZ", "UTC"))
}

/// `format` is the text of a `--trace-format` file. If it is empty, the importer must recognise the
/// trace.
fn try_import(trace: impl AsRef<[u8]>, format: &str) -> (Folder, Ended) {
    let folder = Folder::new();
    folder.write("trace", trace);
    folder.write("format.toml", format);
    let option = if format.is_empty() { "" } else { "--trace-format format.toml" };
    let ended = run(&folder, &format!("import trace -o out.trident {option}"));
    (folder, ended)
}

#[track_caller]
fn import(trace: impl AsRef<[u8]>, format: &str) -> Folder {
    let (folder, ended) = try_import(trace, format);
    ended.expect_status(0);
    folder
}

/// Imports a trace, and checks the exit status and that stderr has these words.
#[track_caller]
fn import_saying(trace: &str, format: &str, status: i32, words: &str) -> Folder {
    let (folder, ended) = try_import(trace, format);
    ended.expect_error(status, words);
    assert_eq!(folder.path("out.trident").exists(), status == 0);
    folder
}

#[track_caller]
fn check(folder: &Folder, select: &str, expected: f64) {
    let found: f64 = sql::value(&folder.path("out.trident"), &format!("SELECT {select}"));
    assert!((found - expected).abs() < 1e-6, "{select}: {found}, not {expected}");
}

#[test]
fn prmons_counters_add_up_to_their_highest_value_however_the_file_is_saved() {
    let windows = format!("\u{feff}My run\r\n\r\n{}", PRMON.replace('\n', "\r\n"));
    for text in [PRMON, &windows, &PRMON.replace('\t', "   "), &PRMON.replace('\t', ";")] {
        let folder = import(text, "");
        check(&folder, "sum(value) FROM job_counters WHERE event = 'rchar'", 5000.0);
        check(&folder, "sum(value) FROM job_counters WHERE event = 'utime'", 59.0);
        check(&folder, "avg(value) FROM job_counters WHERE event = 'pss'", 200.0 * 1024.0);
        check(&folder, "start_time FROM runs", 1_700_000_000.0);
    }
}

#[test]
fn each_gpu_is_a_device_in_base_units_and_a_missing_cell_is_not_zero() {
    let nounits = GPU.replace(" %,", ",").replace(" MiB,", ",").replace(" W\n", "\n");
    for text in [GPU, &nounits] {
        let folder = import(text, "");
        let of = |place| format!("FROM node_counters WHERE place = 'gpu:{place}' AND event =");
        check(&folder, &format!("avg(value) {} 'gpu-power'", of(0)), 150.5);
        check(&folder, &format!("avg(value) {} 'gpu-utilization'", of(0)), 0.75);
        check(&folder, &format!("max(value) {} 'gpu-memory-used'", of(1)), 1_048_576.0);
        check(&folder, &format!("count(*) {} 'gpu-power'", of(1)), 0.0);
        check(&folder, "count(DISTINCT time) FROM node_counters", 2.0);
    }
}

#[test]
fn json_lines_keep_resets_missing_values_and_holes_apart() {
    let folder = import(QUEUE, QUEUE_FORMAT);
    check(&folder, "sum(value) FROM job_counters WHERE job = 'a' AND event = 'sent'", 8000.0);
    check(&folder, "count(*) FROM job_counters WHERE event = 'events' AND coverage > 0", 3.0);
    check(&folder, "start_time FROM gaps", 1_772_366_403.0);
    check(&folder, "end_time FROM gaps", 1_772_366_412.0);
}

#[test]
fn cerns_log_gives_core_channels_disks_and_markers() {
    let folder = import(CERN, "");
    check(&folder, "sum(value) FROM job_counters WHERE event = 'CPU_CLK_UNHALTED.THREAD_ANY'", 4e9);
    check(&folder, "sum(value) FROM node_counters WHERE place = 'memory-channel:1'", 600.0);
    check(&folder, "sum(value) FROM node_counters WHERE event = 'read-bytes'", 120_500.0);
    check(&folder, "sum(value) FROM node_counters WHERE event = 'busy-time'", 2e7);
    check(&folder, "time FROM markers WHERE label = 'stage two' AND host = 'n1'", 1_772_366_401.5);
}

#[test]
fn what_cannot_be_read_is_named_and_nothing_is_stored() {
    let cases: [(&str, &str, i32, &str); 9] = [
        (&PRMON.replace("\t2\t", "\ttwo\t"), "", 1, "trace:2: wtime: \"two\" is not a number"),
        (&PRMON.replace("\t30\n", "\n"), "", 1, "trace:3: the line has 4 cells"),
        (&PRMON.replace("300", "3x0"), "", 1, "trace:3: pss: \"3x0\" is not a number"),
        (&CERN.replace("500;", "oops;"), "", 1, "trace:5: cell 4"),
        (&GPU.replace("index", "other"), "", 1, "no column \"index\""),
        (&QUEUE.replace(":03", ":00"), QUEUE_FORMAT, 1, "trace:3: the time goes back"),
        (PRMON, QUEUE_FORMAT, 1, "not a trace of the format"),
        ("", QUEUE_FORMAT, 1, "empty"),
        (QUEUE, &QUEUE_FORMAT.replace("rfc3339", "soon"), 2, "format.toml, line 3"),
    ];
    for (trace, format, status, cause) in cases {
        import_saying(trace, format, status, cause);
    }
}

#[test]
fn an_appended_trace_joins_the_recordings_host() {
    let folder = import(CERN, "");
    folder.write("gpu.csv", GPU);
    run(&folder, "import gpu.csv -o out.trident --append").expect_status(0);
    check(&folder, "count(*) FROM runs WHERE host = 'n1'", 2.0);
}
