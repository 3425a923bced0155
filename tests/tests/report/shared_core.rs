//! From Zen 4 on, level 1 has a fifth share: what went to the core's other hardware thread.

use serde_json::Value;
use trident_tests::{Imported, Synthetic, succeed};

fn is_quarter(value: &Value) -> bool {
    value.as_f64().is_some_and(|share| (share - 0.25).abs() < 1e-9)
}

#[test]
fn the_summary_its_verdict_and_its_phases_have_it() {
    let recording = Synthetic::on_a_shared_core();
    let report = |options| recording.report(options).expect_status(0).stdout;
    assert!(report("").contains("25% shared core"), "{}", report(""));
    assert!(report("--format csv").contains(",total:smt_contention,0.25\n"));
    let summary: Value =
        serde_json::from_str(report("--format json").lines().last().unwrap()).unwrap();
    let job = &summary["jobs"][0];
    assert!(is_quarter(&job["metrics"]["smt_contention"]), "{job}");
    assert!(is_quarter(&job["profile"]["places"][0]["estimates"]["smt_contention"]), "{job}");
    for verdict in [&job["verdict"], &job["phases"][0]["verdict"]] {
        assert!(verdict.to_string().contains("25% went to its other hardware thread"), "{verdict}");
    }
}

#[test]
fn sql_and_compare_have_it() {
    let recording = Synthetic::on_a_shared_core();
    let sql = "SELECT DISTINCT value FROM job_metrics WHERE metric = 'smt_contention'";
    assert_eq!(
        succeed(recording.trident("query --format csv out.trident").arg(sql)),
        "value\n0.25\n"
    );
    let counts = "100,,cycles,9,100.00,,\n30,,de_no_dispatch_per_slot.smt_contention,9,100.00,,\n";
    let other = Imported::text(counts, "--cpu amdzen4");
    let other = other.folder.path("out.trident");
    let text = succeed(recording.trident("compare out.trident").arg(other));
    let row = text.lines().find(|line| line.contains("shared core (smt_contention)"));
    assert!(row.is_some_and(|row| row.contains("-20.0 points")), "{text}");
}

#[test]
fn a_view_has_it_only_where_it_is_counted() {
    let view = |recording: &Synthetic, format| {
        let options = format!("--view flat --min-share 0 --format {format}");
        recording.report(&options).expect_status(0).stdout
    };
    let recording = Synthetic::on_a_shared_core();
    let json: Value = serde_json::from_str(&view(&recording, "json")).unwrap();
    assert!(is_quarter(&json["rows"][0]["estimates"]["smt_contention"]), "{json}");
    let csv = view(&recording, "csv");
    let cells = |part| csv.lines().find(|line| line.contains(part)).unwrap().split(',');
    let last = ["job,", ",dot,", ",rare,"].map(|part| cells(part).next_back().unwrap());
    assert_eq!(last, ["estimate:smt_contention", "0.25", ""]);
    assert_eq!(cells(",rare,").count(), cells("job,").count());

    let recording = Synthetic::solver();
    assert!(!(view(&recording, "json") + &view(&recording, "csv")).contains("smt_contention"));
}

#[test]
fn five_shares_that_do_not_add_up_are_marked_in_every_output() {
    // These shares of 600 slots add up to 40 + 5 + 10 + 28 + 25 = 108 %.
    let counts = [
        ("cycles", 100),
        ("ex_ret_ops", 240),
        ("de_src_op_disp.all", 270),
        ("de_no_dispatch_per_slot.no_ops_from_frontend", 60),
        ("de_no_dispatch_per_slot.backend_stalls", 168),
        ("de_no_dispatch_per_slot.smt_contention", 150),
    ];
    let log = counts.map(|(event, count)| format!("2.000000000,{count},,{event},9,100.00,,\n"));
    let imported = Imported::text(log.concat(), "--cpu amdzen4");
    let run = |words: &str, last: &[&str]| succeed(imported.folder.trident(words).args(last));
    let table = run("report out.trident --html page.html", &[]);
    assert!(table.contains("~25% shared core") && table.contains("spent about 28%"), "{table}");
    let reason = "the shares of level 1 do not add up to one";
    let page = imported.folder.read("page.html");
    assert!(page.contains(reason));
    let json = run("report out.trident --format json", &[]);
    assert!(json.contains(&format!(r#""smt_contention":"{reason}""#)), "{json}");
    assert!(run("report out.trident --format csv", &[]).contains("estimate:smt_contention,0.25\n"));
    let sql = "SELECT estimated FROM job_metrics WHERE metric = 'smt_contention'";
    assert_eq!(run("query --format csv out.trident", &[sql]), "estimated\n1\n");
    let compared = run("compare out.trident out.trident --format csv", &[]);
    let row = compared.lines().find(|row| row.contains(",smt_contention,"));
    assert!(row.is_some_and(|row| row.ends_with(",1")), "{compared}");
}
