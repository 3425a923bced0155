//! The ways in which perf and likwid print the same counts, also behind a launcher's labels.

use crate::Imported;

pub fn table(rows: &str) -> String {
    format!(" Performance counter stats for 'a':\n\n{rows}\n\n 2.000000000 seconds time elapsed\n")
}

#[test]
fn every_locale_and_form_gives_the_same_counts() {
    let human = |time, count| table(&format!("{time} msec task-clock\n{count}   cycles:u"));
    let separated = |between| {
        "1234.50,msec,task-clock,1234500000,100.00,,\n12345678,,cycles:u,1234500000,100.00,,\n"
            .replace(',', between)
    };
    let json = r#"{"counter-value" : "1234,500000", "unit" : "msec", "event" : "task-clock", "pcnt-running" : 100,00, }
        {"counter-value" : "12345678.000000", "unit" : "", "event" : "cycles:u"}"#;
    let mut texts = vec![
        human("1,234.50", "12,345,678"),
        human("1.234,50", "12.345.678"),
        human("1 234,50", "12 345 678"),
        human("1\u{202f}234,50", "12\u{202f}345\u{202f}678"),
        human("1’234.50", "1,23,45,678"),
        format!("\u{feff}42 steps done\n{}", human("1234.50", "12345678")).replace('\n', "\r\n"),
        separated(",").replace('.', ","),
        json.to_owned(),
    ];
    texts.extend([",", ";", "\t", " ", ":", "|", "@@"].map(separated));
    for text in texts {
        let imported = Imported::text(&text, "");
        assert_eq!(imported.total("cycles:u"), 12_345_678, "{text}");
        assert_eq!(imported.total("task-clock"), 1_234_500_000, "{text}");
        assert_eq!(imported.column::<f64>("SELECT cpu_seconds FROM jobs"), [1.2345], "{text}");
    }
}

#[test]
fn repeats_keep_their_groups_and_are_counted_once() {
    let rows =
        "10 a.x # 1 m (50.00%)\n100 cycles (50.00%)\n20 b.x # 2 n (50.00%)\n101 cycles (50.00%)";
    let imported = Imported::text(table(rows), "");
    assert_eq!(imported.total("cycles"), 100);
    let beside = "SELECT value FROM stored_counts WHERE event = 'cycles' AND group_key =
        (SELECT group_key FROM stored_counts WHERE event = 'b.x')";
    assert_eq!(imported.column::<i64>(beside), [101]);
    assert!(imported.ended.stderr.contains("50.00 %"));
}

#[test]
fn cgroups_become_jobs_and_sockets_places() {
    let rows = "S0 4 7 cycles slurm/job_1\nS1 4 8 cycles slurm/job_1\nS0 4 9 cycles slurm/job_2\n\
                S0 1 1.50 Joules power/energy-pkg/\nS1 1 2.25 Joules power/energy-pkg/";
    let imported = Imported::text(table(rows), "");
    let jobs = "SELECT host || ' ' || job || ' ' || value FROM job_counters ORDER BY 1";
    assert_eq!(imported.column::<String>(jobs), ["node7 job_1 15", "node7 job_2 9"]);
    let places = "SELECT place || ' ' || round(value, 6) FROM node_counters ORDER BY 1";
    assert_eq!(imported.column::<String>(places), ["socket0 1.5", "socket1 2.25"]);
}

#[test]
fn appended_runs_are_kept_apart_and_summaries_are_not_added() {
    let run = "# started on Mon Mar  2 10:00:00 2026\n 1.000000000,5,,cs,9,100.00,,\nhello\n\
               2.000000000,6,,cs,9,100.00,,\n summary,11,,cs,18,100.00,,\n";
    let imported = Imported::text(format!("{run}{}", run.replace("10:00", "11:00")), "");
    assert_eq!(imported.total("cs"), 22);
    assert_eq!(imported.column::<f64>("SELECT end_time - start_time FROM runs"), [2.0, 2.0]);
    assert!(imported.ended.stderr.contains("own output: lines 3, 8"));
}

#[test]
fn likwids_threads_are_added_and_its_statistics_are_not() {
    let text = "| Event | Counter | HWThread 0 | HWThread 1 |\n| INSTR_RETIRED_ANY | FIXC0 | 5 | 6 |\n\
                | Event | Counter | Sum | Min | Max | Avg |\n| INSTR_RETIRED_ANY STAT | FIXC0 | 11 | 5 | 6 | 5.5 |\n\
                | Metric | HWThread 0 | HWThread 1 |\n| Runtime (RDTSC) [s] | 1.5 | 1.5 |\n";
    let imported = Imported::text(text, "");
    assert_eq!(imported.total("INSTR_RETIRED_ANY"), 11);
    assert_eq!(imported.column::<f64>("SELECT interval_seconds FROM runs"), [1.5]);
}

#[test]
fn quoted_cells_and_padded_rows_change_nothing() {
    let text = "# started on Mon Mar  2 10:00:00 2026,,,,,,,,\n,,,,,,,,\n\
                1.000000000,5,,cs,web,9,100.00,,\n2.000000000,6,,cs,web,9,100.00,,\n";
    let all_quoted = text.lines().map(|row| format!("\"{}\"\n", row.replace(',', "\",\"")));
    let names_quoted = text.replace("cs,web", "\"cs\",\"web\"");
    for text in [text.to_owned(), all_quoted.collect(), names_quoted] {
        let imported = Imported::text(&text, "");
        let rows = "SELECT job || ' ' || event || ' ' || value || ' ' ||
            strftime('%d %S', time, 'unixepoch', 'localtime') FROM job_counters ORDER BY time";
        assert_eq!(imported.column::<String>(rows), ["web cs 5 02 01", "web cs 6 02 02"], "{text}");
    }
}

const LABELS: [&str; 5] =
    ["N: ", " N: ", "[N] ", "[1,N]<stderr>:", "[prterun-a-7@1,N][a:42]<stderr>: "];

fn labelled(label: &str, rank: &str, text: &str) -> String {
    text.lines().flat_map(|line| [label.replace('N', rank), format!("{line}\n")]).collect()
}

fn forms() -> [String; 3] {
    [
        table("1,234 page-faults"),
        "1234,,page-faults,9,100.00,,\n".to_owned(),
        "{\"counter-value\" : \"1234.0\", \"unit\" : \"\", \"event\" : \"page-faults\"}\n"
            .to_owned(),
    ]
}

#[test]
fn the_counts_of_one_rank_are_read_and_those_of_several_are_refused_by_name() {
    for label in LABELS {
        for counts in forms() {
            let text = labelled(label, "0", "hello") + &labelled(label, "3", &counts);
            let imported = Imported::text(&text, "");
            assert_eq!(imported.total("page-faults"), 1234, "{text}");
            assert!(imported.ended.stderr.contains("rank 3"), "{text}");

            let both = Imported::text(text + &labelled(label, "4", &counts), "");
            both.ended.expect_error(1, "several ranks, labelled by srun -l");
        }
    }
}

#[test]
fn the_programs_own_labelled_output_does_not_hide_counts_without_labels() {
    for counts in forms() {
        let imported = Imported::text(format!("0: 17 cycles\n1: 18 cycles\n{counts}"), "");
        assert_eq!(imported.total("page-faults"), 1234, "{counts}");
    }
}

#[test]
fn open_mpis_tags_may_stand_within_a_line() {
    let text = labelled("[1,N]<stderr>:", "0", &table("1,234 [1,0]<stderr>: page-faults"));
    assert_eq!(Imported::text(&text, "").total("page-faults"), 1234);
    let mixed = Imported::text(text.replace(" [1,0]", " [1,1]"), "");
    assert!(mixed.ended.expect_status(1).stderr.contains("several ranks"));
}
