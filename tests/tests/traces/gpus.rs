//! The forms of nvidia-smi's output.

use trident_tests::Folder;

use crate::{GPU, check, import, import_saying};

#[track_caller]
fn check_power(folder: &Folder, gpu: u32, watts: f64) {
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
    let text = format!("timestamp, index, power.draw\n{}{}", row(10), row(30));
    check_power(&import(text, ""), 0, 20.0);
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

#[test]
fn a_cut_line_is_left_out_after_an_editor_or_a_spreadsheet_has_ended_it() {
    let header = "timestamp, index, utilization.gpu [%], power.draw [W]\n";
    for (percent, watts) in [(" %", " W"), ("", "")] {
        let row = |second| format!("2026/03/01 12:00:0{second}.100, 0, 50{percent}, 250.00{watts}");
        let (above, last) = (format!("{header}{}\n{}\n", row(1), row(2)), row(3));
        for length in 1..=last.len() {
            let cut = &last[..length];
            let padding = ",".repeat(3 - cut.matches(',').count());
            for end in ["\n".to_owned(), format!("{padding}\r\n,,,\r\n")] {
                let folder = import(format!("{above}{cut}{end}"), "");
                check_power(&folder, 0, 250.0);
                let lowest = "min(value) FROM node_counters WHERE event = 'gpu-utilization'";
                check(&folder, lowest, 0.5);
            }
        }
        let cut = format!("{above}{}\n", last.split_once("50.00").unwrap().0);
        import_saying(&cut, "", 0, "cut short: line 4");
        check(&import(format!("{above}{last}\n"), ""), "count(*) FROM node_counters", 6.0);
    }
    let rows = |cells: [&str; 3]| {
        let row = |(cell, second)| format!("2026/03/01 12:00:0{second}, {cell}\n");
        format!("timestamp, power.draw\n{}", cells.iter().zip(1..).map(row).collect::<String>())
    };
    check_power(&import_saying(&rows(["90 W", "9", "90 W"]), "", 0, "short: line 3"), 0, 90.0);
    // A spreadsheet has dropped the zeros of a whole line.
    check_power(&import(rows(["10.25", "10.75", "39"]), ""), 0, 20.0);
}

#[test]
fn dates_that_a_spreadsheet_has_rewritten_are_read_or_refused_with_the_remedy() {
    let trace = |[a, b]: [&str; 2]| format!("timestamp;index;power.draw\n{a};0;10\n{b};0;30\n");
    // Each trace ends at midnight on 13 September 2024.
    for times in [
        ["12.09.2024 23:59:59", "13.09.2024 00:00:00"],
        ["12.09.24 23:59:59,000", "13.09.24 0:00:00,000"],
        ["12/09/2024 23:59:59", "13/09/2024 00:00:00"],
        ["9/12/2024 11:59:59 PM", "9/13/2024 12:00:00 AM"],
        ["12-9-2024 23:59:59", "13-9-2024 00:00:00"],
        ["2024-09-12 23:59:59", "2024-09-13 0:00:00"],
    ] {
        let folder = import(trace(times), "");
        check(&folder, "min(time) FROM node_counters", 1_726_185_599.0);
        check(&folder, "max(time) FROM node_counters", 1_726_185_600.0);
    }
    let points = trace(["08.09.2024 00:00:00", "08.09.2024 00:00:01"]);
    check(&import(points, ""), "min(time) FROM node_counters", 1_725_753_600.0);
    for (time, cause) in [
        ("9/8/2024 13:03", "seconds are lost"),
        ("2024-09-08 13:03", "seconds are lost"),
        ("9/8/2024 13:03:31", "the day from the month"),
        ("9/13/24 13:03:31", "may be the year"),
        ("03:31.0", "not a whole date"),
        ("45543.5441", "not a whole date"),
    ] {
        import_saying(&trace([time; 2]), "", 1, cause);
        import_saying(&trace([time; 2]), "", 1, "import the original file");
    }
}

#[test]
fn one_ranks_trace_is_read_without_its_labels() {
    let of =
        |rank| GPU.lines().map(|line| format!("{rank}: {line}\n")).collect::<Vec<_>>().concat();
    check_power(&import(of(0), ""), 0, 150.5);
    import_saying(&(of(0) + &of(1)), "", 1, "several ranks");
}
