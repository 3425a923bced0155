//! `report --html`, opened in Chromium. The recordings are imports of invented logs.

mod browser;
mod mpi;
mod stacks;

use std::fs;
use std::path::PathBuf;

use browser::Browser;
use rusqlite::Connection;
use trident_tests::{Folder, Imported, require_reference, sql, succeed};

/// 2026-01-01T00:00:00Z.
const START: u64 = 1_767_225_600;
const HOSTILE: &str = "</script><img/src=x><!--";

/// A log of CERN's Trident with a row at each of `seconds`. Odd rows have an IPC of 4 in few
/// cycles and even ones of 1 in many: together 13 instructions in 10 cycles.
fn log(host: &str, interval: u64, seconds: impl Iterator<Item = u64>) -> String {
    let head = format!(
        "Trident with specs,st=2026-01-01T00:00:00.000000Z,ve=Beta-v4,hn={host},cm=Xeon,\
         ar=hsw_ep,nc=8,ht=1,ns=1,in={interval}000\n\
         TIMESTAMP;EPOCH;INST;CYC;Device 0;Read IOP/s;Read KB/s;Write IOP/s;Write KB/s;%util;\n"
    );
    let row = |second: u64| {
        let counts = ["9E+09;9E+09", "4E+09;1E+09"][usize::from(second / interval % 2 == 1)];
        let (day, hour, minute) = (1 + second / 86_400, second / 3600 % 24, second / 60 % 60);
        let time = format!("2026-01-{day:02}T{hour:02}:{minute:02}:{:02}.000000Z", second % 60);
        format!("{time};{}.000000;{counts};sda;10;40;5;20;12;\n", START + second)
    };
    head + &seconds.map(row).collect::<String>()
}

/// A folder with the log's import.
fn recording_of(log: &str) -> Folder {
    let Imported { ended, folder } = Imported::text(log, "");
    ended.expect_status(0);
    folder
}

/// A recording of a hundred seconds that lacks those from 40 to 60.
fn with_a_gap() -> Folder {
    recording_of(&log("n1", 1, (1..=40).chain(61..=100)))
}

/// Writes the page of all the folder's recordings, and returns its path.
fn page(folder: &Folder) -> PathBuf {
    folder.stdout("report . --html page.html");
    folder.path("page.html")
}

#[test]
fn the_verdict_comes_first_and_what_was_not_measured_says_why() {
    let mut browser = Browser::open(&page(&with_a_gap()));

    assert_eq!(browser.each::<String>("main > :first-child", "it.id"), ["verdict"]);
    assert_ne!(browser.texts("#verdict h1").concat(), "");
    assert!(browser.texts("#verdict").concat().contains("What to try: "));
    let power = browser.texts("#power").remove(0);
    assert!(power.contains("Not measured: "), "{power}");
    assert!(browser.texts("#power canvas, #paths, #balance").is_empty());
    assert!(browser.texts("#core dd").concat().contains("Instructions completed in each clock"));
}

#[test]
fn levels_from_intels_files_hang_beneath_their_parents() {
    let reference = require_reference!();
    let counts = "1000,,cycles,1000,100.00,,\n\
                  1200,,IDQ_UOPS_NOT_DELIVERED.CORE,1000,100.00,,\n\
                  200,,IDQ_UOPS_NOT_DELIVERED.CYCLES_0_UOPS_DELIV.CORE,1000,100.00,,\n\
                  70,,ICACHE_TAG.STALLS,1000,100.00,,\n";
    let folder = Imported::text(counts, "--cpu skylakex").folder;
    let mut report = folder.trident("report . --html page.html --perfmon");
    succeed(report.arg(reference.join("vendor/intel").canonicalize().unwrap()));
    let mut browser = Browser::open(&folder.path("page.html"));

    let beneath = "#topdown div:has(> [title=fetch_latency]) + ul";
    assert_eq!(browser.texts(&format!("{beneath} span[title]")), ["tma_itlb_misses"]);
    assert!(browser.texts(&format!("{beneath} b"))[0].starts_with('7'));
}

#[test]
fn names_stay_text() {
    let folder = with_a_gap();
    let database = Connection::open(folder.path("out.trident")).unwrap();
    for change in [
        "UPDATE stored_jobs SET name = ?",
        "INSERT INTO stored_markers SELECT run_id, first_ms + 5000, ? FROM stored_runs",
        "INSERT INTO stored_tasks
         SELECT 1, job_id, 7, 7, ?, 0, NULL, 0, 0, 1, 0, '[]' FROM stored_jobs",
    ] {
        assert_eq!(database.execute(change, [HOSTILE]), Ok(1));
    }
    drop(database);
    let mut browser = Browser::open(&page(&folder));

    for place in ["header", "#tasks tbody", ".markers"] {
        assert!(browser.texts(place).concat().contains(HOSTILE), "{place}");
    }
    assert!(browser.texts("img").is_empty());
}

#[test]
fn nothing_is_drawn_across_a_gap() {
    let mut browser = Browser::open(&page(&with_a_gap()));
    // Data is drawn in colour; the grid and a gap's hatching are grey.
    let coloured = |from: f64, to: f64| {
        format!(
            "{{ const plot = it.querySelector('.u-over'), canvas = it.querySelector('canvas');
                const {{ data }} = canvas.getContext('2d').getImageData(
                    plot.offsetLeft + {from} * plot.offsetWidth, 0,
                    ({to} - {from}) * plot.offsetWidth, canvas.height);
                return data.some((red, at) =>
                    at % 4 == 0 && data[at + 3] > 200 && Math.abs(red - data[at + 2]) > 80); }}"
        )
    };
    for (from, to, drawn) in [(0.3, 0.39, true), (0.41, 0.59, false), (0.61, 0.7, true)] {
        let charts: Vec<bool> = browser.each("#core .uplot", &coloured(from, to));
        assert!(!charts.is_empty() && charts.iter().all(|chart| *chart == drawn), "{from}");
    }
    assert!(browser.texts("#notes").concat().contains("the trace has no rows"));
}

#[test]
fn zooming_one_chart_zooms_all() {
    let mut browser = Browser::open(&page(&with_a_gap()));
    let shows = |browser: &mut Browser, from: u64, to: u64| {
        let ranges: Vec<[f64; 2]> = browser.each(".uplot", "[+it.dataset.from, +it.dataset.to]");
        assert!(ranges.len() > 1, "{ranges:?}");
        let near = |time: f64, second: u64| (time - (START + second) as f64).abs() < 0.5;
        assert!(ranges.iter().all(|[a, b]| near(*a, from) && near(*b, to)), "{ranges:?}");
    };
    shows(&mut browser, 0, 100);
    browser.drag(".u-over", 0.1, 0.3);
    shows(&mut browser, 10, 30);
    browser.evaluate("document.querySelector('#whole-time').click()");
    browser.settle();
    shows(&mut browser, 0, 100);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn the_chooser_changes_the_host() {
    let folder = with_a_gap();
    folder.write("n2.log", log("n2", 1, 1..=10));
    folder.stdout("import n2.log -o n2.trident");
    for name in ["out.trident", "n2.trident"] {
        sql::execute(&folder.path(name), "UPDATE stored_jobs SET name = 'mpi'");
    }
    let mut browser = Browser::open(&page(&folder));

    assert_eq!(browser.texts("#hosts tbody th"), ["n1", "n2"]);
    browser.each::<bool>("#host", "(it.selectedIndex = 1, it.dispatchEvent(new Event('change')))");
    browser.settle();
    assert_eq!(browser.each::<u64>("#core .uplot", "+it.dataset.to")[0], START + 10);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_week_has_few_points_which_are_ratios_of_sums() {
    let folder = recording_of(&log("n1", 30, (30..=7 * 86_400).step_by(30)));
    let mut browser = Browser::open(&page(&folder));
    let curve = "JSON.parse(it.textContent).views[0].curves.job.ipc";
    let ipc: Vec<f64> = browser.each("#data", curve).remove(0);

    assert!((500..=2000).contains(&ipc.len()), "{}", ipc.len());
    // The mean of the rows' ratios is 2.5.
    let inner = &ipc[1..ipc.len() - 1];
    assert!(inner.iter().all(|ipc| (ipc - 1.3).abs() < 1e-3), "{ipc:?}");
}

#[test]
fn a_recording_is_not_overwritten() {
    let folder = with_a_gap();
    let before = fs::read(folder.path("out.trident")).unwrap();
    folder.run("report . --html ./out.trident").expect_error(1, "is a recording");
    assert_eq!(fs::read(folder.path("out.trident")).unwrap(), before);
}
