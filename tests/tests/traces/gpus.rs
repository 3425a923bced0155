//! The forms of nvidia-smi's output.

use tempfile::TempDir;

use crate::{GPU, check, import, import_saying};

#[track_caller]
fn check_power(folder: &TempDir, gpu: u32, watts: f64) {
    let place = format!("place = 'gpu:{gpu}' AND event = 'gpu-power'");
    check(folder, &format!("avg(value) FROM node_counters WHERE {place}"), watts);
}

#[test]
fn the_first_of_the_power_columns_that_has_a_value_counts() {
    let text = "timestamp, index, power.draw.average [W], power.draw.instant [W]\n\
                2026/03/01 12:00:01.100, 0, [N/A], 12.25\n\
                2026/03/01 12:00:01.105, 1, 70.50, 90.00\n";
    let folder = import(text, "");
    check_power(&folder, 0, 12.25);
    check_power(&folder, 1, 70.5);
}

#[test]
fn a_last_line_that_is_cut_anywhere_gives_no_wrong_value() {
    let header = "timestamp, index, power.draw [W]\n";
    for unit in [" W", ""] {
        let row = |second| format!("2026/03/01 12:00:0{second}.100, 0, 250.25{unit}");
        let (above, last) = (format!("{header}{}\n{}\n", row(1), row(2)), row(3));
        for length in 1..=last.len() {
            check_power(&import(format!("{above}{}", &last[..length]), ""), 0, 250.25);
        }
        import_saying(&format!("{above}{}", &last[..30]), "", 0, "left out line 4");
        check(&import(above + &last, ""), "count(*) FROM node_counters", 3.0);
    }
    let whole = "timestamp, memory.used\n2026/03/01 12:00:01, 1024\n2026/03/01 12:00:02, 10";
    import_saying(whole, "", 0, "line 3 has no end");
}

#[test]
fn dmon_is_read_with_its_date_and_time_or_without() {
    let dmon = |names: &str, units: &str, [first, second]: [&str; 2]| {
        let header = format!("#{names} gpu pwr gtemp sm mem fb\n#{units} Idx W C % % MB\n");
        format!(
            "{header}{first} 0 100 40 50 5 2\n{first} 1 30 - 0 0 1\n\
             {header}{second} 0 200 42 100 5 4\n{second} 1 30 - 0 0 1\n"
        )
    };
    let dated = dmon("Date Time", "YYYYMMDD HH:MM:SS", ["20260301 23:59:58", "20260302 00:00:03"]);
    let of_day = dmon("Time", "HH:MM:SS", ["23:59:58", "00:00:03"]);
    let forms = [
        (&dated, "stored 1 run", 5.0),
        (&of_day, "gives no date", 5.0),
        (&dmon("", "", ["", ""]), "taken to be 1s apart", 1.0),
    ];
    for (text, words, step) in forms {
        let folder = import_saying(text, "", 0, words);
        check_power(&folder, 0, 150.0);
        check_power(&folder, 1, 30.0);
        check(&folder, "max(value) FROM node_counters WHERE event = 'gpu-utilization'", 1.0);
        check(&folder, "round(max(time) - min(time), 3) FROM node_counters", step);
    }
    check(&import(dated, ""), "max(time) FROM node_counters", 1_772_409_603.0);
}

#[test]
fn rows_without_a_timestamp_are_read_if_they_name_their_gpu() {
    let text = "index, power.draw [W]\n0, 10.00 W\n1, 50.00 W\n0, 20.00 W\n1, 50.00 W\n";
    check_power(&import_saying(text, "", 0, "have no time"), 0, 15.0);
    import_saying("power.draw [W]\n10.00 W\n50.00 W\n", "", 1, "neither the column \"timestamp\"");
}

#[test]
fn rows_that_share_a_time_all_count() {
    let row = |watts| format!("2026/03/01 12:00:01, 0, {watts}\n");
    check_power(
        &import(format!("timestamp, index, power.draw\n{}{}", row(10), row(30)), ""),
        0,
        20.0,
    );
}

#[test]
fn gpus_that_are_slow_to_answer_are_not_taken_for_one() {
    let poll = |at| format!("2026/03/01 12:00:{at}.000, 10\n2026/03/01 12:00:{at}.120, 300\n");
    let polls: String = (10..30).map(poll).collect();
    import_saying(&format!("timestamp, power.draw\n{polls}"), "", 1, "more than one gpu");
}

const TABLE: &str = "+------+\n| NVIDIA-SMI 550.54   Driver Version: 550.54 |\n+------+\n";

#[test]
fn a_form_that_is_not_read_is_refused_by_its_name() {
    let forms = [
        (GPU.split_once('\n').unwrap().1, "header is missing"),
        ("2026/03/01 12:00:01.100, 0, 50, 100.00\n", "header is missing"),
        ("0, Some GPU, 50, 1024\n", "header is missing"),
        ("0, 50 %, 1024 MiB\n", "header is missing"),
        ("# gpu pid type sm mem command\n# Idx # C/G % % name\n0 77 C 90 30 python\n", "pmon"),
        ("pid, used_gpu_memory [MiB]\n77, 100 MiB\n", "--query-compute-apps"),
        ("\n=====NVSMI LOG=====\n\nAttached GPUs : 1\n", "nvidia-smi -q;"),
        ("<?xml version=\"1.0\" ?>\n<nvidia_smi_log>\n", "nvidia-smi -q -x"),
        (TABLE, "plain nvidia-smi"),
    ];
    for (text, name) in forms {
        import_saying(text, "", 1, name);
    }
}

#[test]
fn what_a_job_printed_of_its_gpus_does_not_hide_perfs_counts() {
    let counts = " Performance counter stats for 'job':\n\n  1,234  page-faults\n\n  \
                  1.000000000 seconds time elapsed\n";
    for printed in [GPU, "name, memory.total [MiB]\nSome GPU, 1024 MiB\n", TABLE] {
        check(&import(format!("{printed}{counts}"), ""), "sum(value) FROM job_counters", 1234.0);
    }
}
