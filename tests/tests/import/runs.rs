//! What perf's counts mean: whose time a clock tells, and where a run ends.

use crate::forms::table;
use crate::{Imported, assert_near, metric, report};

#[test]
fn the_clock_of_every_version_of_perf_is_read_in_its_unit() {
    let counts = "3,000,000,000 cycles # 2.000 GHz [83.33%]\n 1500000000 instructions [83.33%]";
    for text in [
        table(&format!("1500.000000 task-clock # 0.750 CPUs utilized\n{counts}")),
        table(&format!("1500,000000 task-clock (msec)\n{counts}")),
        table(&format!("1,500,000,000 task-clock\n{counts}")),
        table("1500.000000 task-clock-msecs\n3000000000 cycles (scaled from 49.77%)\n1500000000 instructions"),
        "1500.000000,task-clock\n3000000000,cycles\n1500000000,instructions\n".to_owned(),
        "1500.000000,,task-clock\n3000000000,,cycles\n1500000000,,instructions\n".to_owned(),
        "1500.000000,,task-clock,9,100.00\n3000000000,,cycles,9,100.00\n1500000000,,instructions,9,100.00\n".to_owned(),
    ] {
        let report = report(&Imported::text(&text, ""));
        assert_eq!(report["jobs"][0]["cpu_seconds"], 1.5, "{text}");
        assert_near(metric(&report, "frequency_hertz"), 2e9, &text);
        assert_near(metric(&report, "ipc"), 0.5, &text);
    }
}

#[test]
fn runs_that_were_appended_without_a_heading_are_kept_apart() {
    let run = |n: u32, more: &str| {
        format!("{n}00.00,msec,task-clock,{n}00000000,100.00,,\n{n},,{more},{n}00000000,100.00,,\n")
    };
    let grouped = |n: u32| {
        format!(
            "{n},,cycles,{n}0,50.00,,\n1,,a.x,{n}0,50.00,,\n{n},,cycles,{n}1,50.00,,\n1,,b.x,{n}1,50.00,,\n"
        )
    };
    let runs = |text: &str| Imported::text(text, "").column::<i64>("SELECT count(*) FROM runs")[0];
    for text in [
        run(1, "cs") + &run(2, "cs") + &run(4, "cs"),
        run(1, "a.x") + &run(2, "b.x") + &run(4, "c.x"),
    ] {
        assert_eq!(runs(&text), 3, "{text}");
        let report = report(&Imported::text(&text, ""));
        assert_near(report["jobs"][0]["cpu_seconds"].as_f64(), 0.7, &text);
    }
    let threads = |order: [(&str, u32); 3]| {
        order
            .map(|(name, n)| format!("{name},{n}.00,msec,task-clock,{n}000000,100.00,,\n"))
            .concat()
    };
    let sorted = threads([("a/0-1", 6), ("b-2", 5), ("c-3", 4)])
        + &threads([("c-3", 3), ("b-2", 2), ("a/0-1", 1)]);
    assert_eq!(Imported::text(sorted, "").total("task-clock"), 21_000_000);
    assert_eq!([runs(&grouped(5)), runs(&(grouped(5) + &grouped(6)))], [1, 2]);
}

#[test]
fn runs_of_one_second_all_count() {
    let run = format!("# started on Mon Mar  2 10:00:00 2026\n{}", table("50.00 msec task-clock"));
    let report = report(&Imported::text(run.replace("2.0", "0.2").repeat(3), ""));
    assert_near(report["jobs"][0]["cpu_seconds"].as_f64(), 0.15, "CPU time");
    assert_near(report["seconds"].as_f64(), 0.6, "length");
}

#[test]
fn a_run_without_a_clock_counts_in_the_length() {
    let report = report(&Imported::text(table("1000.00 msec task-clock") + &table("7 cycles"), ""));
    // A job has a length of its own only if it differs from the whole.
    let length = report["jobs"][0].get("seconds").unwrap_or(&report["seconds"]);
    assert_near(length.as_f64(), 4.0, "length");
    assert_near(metric(&report, "cpus_busy"), 0.5, "while it was measured");
}

#[test]
fn a_run_without_a_length_is_in_no_rate() {
    let text = table("1000.00 msec task-clock")
        + "Performance counter stats for 'a':\n9000.00 msec task-clock\n";
    assert_near(metric(&report(&Imported::text(&text, "")), "cpus_busy"), 0.5, &text);
}

#[test]
fn the_clocks_of_whole_cpus_are_no_cpu_time() {
    let rows = "16000.00 msec cpu-clock\n20000000 cycles";
    for text in [
        table(rows).replace("'a'", "'system wide'"),
        table(rows).replace("'a'", "'CPU(s) 0-7'"),
        table(&rows.replace("cpu-clock", "task-clock")),
        "16000.00,msec,cpu-clock,16000000000,100.00,8.000,CPUs utilized\n".to_owned(),
    ] {
        let report = report(&Imported::text(&text, ""));
        assert!(report["jobs"][0]["cpu_seconds"].is_null(), "{text}");
        assert_eq!(metric(&report, "cpus_busy"), None, "{text}");
    }
    let cgroup = table("500.00 msec cpu-clock web").replace("'a'", "'system wide'");
    assert_eq!(report(&Imported::text(cgroup, ""))["jobs"][0]["cpu_seconds"], 0.5);
}

#[test]
fn user_and_kernel_mode_add_up() {
    let rows = "100 cycles:k\n300 instructions:k\n900 cycles:u\n450 instructions:u";
    assert_near(metric(&report(&Imported::text(table(rows), "")), "ipc"), 0.75, rows);
}

#[test]
fn a_tasks_counts_on_a_hybrid_cpu_are_not_scaled_to_the_whole_time() {
    let rows = "1000.00 msec task-clock\n4000000000 cpu_core/cycles/ (90.00%)\n\
                2000000000 cpu_atom/cycles/ (10.00%)\n8000000000 cpu_core/instructions/ (90.00%)\n\
                2000000000 cpu_atom/instructions/ # 1.00 insn per cycle\n # 0.1 stalls (10.00%)";
    let report = report(&Imported::text(table(rows), ""));
    assert_near(metric(&report, "frequency_hertz"), 3.8e9, rows);
    assert_near(metric(&report, "ipc"), 7.4 / 3.8, rows);
    let whole_cpus = Imported::text(table(rows).replace("'a'", "'system wide'"), "");
    assert_eq!(whole_cpus.total("cpu_atom/cycles/"), 2_000_000_000);
}

#[test]
fn numbers_that_a_spreadsheet_has_rewritten_are_read() {
    for text in [
        "1.5,1234.5,msec,task-clock,1234500000,100,0.82,CPUs utilized\n1.5,2.46900E+11,,cycles,1.2345E+11,50,200,GHz\n",
        "1.5,1.2345E+03,MSEC,task-clock,9.0,100.00\n1.5,246900000000.0,,cycles,9.0,50.00\n",
        "1.2345E+03,msec,task-clock,9,100\n2.469E+11,,cycles,9,50\n1.5E+09,ns,duration_time,9,100\n",
        "1,5;1.234,50;msec;task-clock;1.234.500.000;100\n1,5;246.900.000.000;;cycles;1.234;49,9\n",
        "1.5,\"1,234.50\",msec,task-clock,\"1,234,500,000\",100.00\n1.5,\"246,900,000,000\",,cycles,9,50.00\n",
    ] {
        let imported = Imported::text(text, "");
        assert_eq!(imported.total("cycles"), 246_900_000_000, "{text}");
        assert_eq!(imported.total("task-clock"), 1_234_500_000, "{text}");
        assert_eq!(imported.column::<f64>("SELECT interval_seconds FROM runs"), [1.5], "{text}");
    }
}

#[test]
fn a_task_clock_that_fills_whole_cpus_is_cpu_time_only_if_the_file_shows_a_job() {
    let run = |ms: &str, more: &str| {
        format!("{ms},msec,task-clock,9,100.00,,\n{more}2000000000,ns,duration_time,9,100.00,,\n")
    };
    let interval = |time, ms| format!("{time}00000000,{ms},msec,task-clock,9,100.00,,\n");
    for text in [
        run("4000.10", ""),
        run("4000.10", "4000000000,,cycles,9,100.00,,\n"),
        run("4000.10", "2000000,ns,user_time,9,100.00,,\n"),
        interval("0.1", "211.00") + &interval("0.2", "200.00"),
        interval("7.1", "200.00") + &interval("7.2", "200.00") + &interval("7.3", "200.00"),
        "4000.10,msec,task-clock,9,100.00,2.000,CPUs utilized\n".to_owned(),
        "4000.10 msec task-clock # 2.000 CPUs utilized\n".to_owned(),
    ] {
        let imported = Imported::text(&text, "");
        assert!(report(&imported)["jobs"][0]["cpu_seconds"].is_null(), "{text}");
        assert!(imported.ended.stderr.contains("of a busy job or of whole CPUs"), "{text}");
    }
    let defaults = ["context-switches", "cpu-migrations", "page-faults"];
    for (text, seconds) in [
        (run("3900.00", ""), 3.9),
        (run("2000.00", ""), 2.0),
        (run("4000.00", "3990000000,ns,user_time,9,100.00,,\n"), 4.0),
        (run("4000.00", "12000000000,,cycles,9,100.00,,\n"), 4.0),
        (run("4000.00", &defaults.map(|name| format!("1,,{name},9,100.00,,\n")).concat()), 4.0),
        (run("4000.00", "").replace("clock", "clock:u"), 4.0),
        (table("4000.00 msec task-clock"), 4.0),
    ] {
        assert_eq!(report(&Imported::text(&text, ""))["jobs"][0]["cpu_seconds"], seconds, "{text}");
    }
}

#[test]
fn run_times_divide_a_hybrid_cpus_counts_where_the_percentages_are_too_coarse() {
    // The task ran for 4 ms of a second on an E-core, at one instruction a nanosecond.
    let rows = |thread: &str| {
        format!(
            "{thread}1000000000,,cpu_atom/instructions/,4000000,0.00,,\n\
             {thread}3000000000,,cpu_core/instructions/,996000000,99.00,,\n"
        )
    };
    let other = "b-2,1000,,cpu_atom/instructions/,500,50.00,,\n\
                 b-2,2000,,cpu_core/instructions/,500,50.00,,\n";
    for (text, more) in [(rows(""), 0), (rows("a-1,") + other, 500)] {
        let imported = Imported::text(text, "");
        assert_eq!(imported.total("cpu_atom/instructions/"), 4_000_000 + more);
        assert_eq!(imported.total("cpu_core/instructions/"), 2_988_000_000 + 2 * more);
    }
}
