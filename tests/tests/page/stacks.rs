//! The flame graph and the three views, on invented call stacks.

use std::fs;

use trident_tests::{Sampled, Synthetic};

use crate::HOSTILE;
use crate::browser::Browser;

fn open(recording: &Synthetic) -> Browser {
    recording.report("--html page.html").expect_status(0);
    Browser::open(&recording.path("page.html"))
}

/// Each row of the table that is shown: its indented name, and its total and own percentages.
fn rows(browser: &mut Browser) -> Vec<String> {
    let row = "' '.repeat(it.style.getPropertyValue('--depth')) + \
        ['.name', '.total .dim + *', '.own .dim + *']
            .map(part => it.querySelector(part)?.textContent.replace(/\\.0.%/, '') ?? 0).join(' ')";
    browser.each("#outline tbody tr:not(.rest)", row)
}

fn flame(name: &str) -> String {
    format!(".flame [aria-label='{name}']")
}

/// The width of each box with that name, as a percentage of the graph's.
fn widths(browser: &mut Browser, name: &str) -> Vec<u32> {
    let width = "Math.round(100 * it.offsetWidth / it.parentElement.offsetWidth)";
    let mut widths = browser.each(&flame(name), width);
    widths.sort_unstable();
    widths
}

#[test]
fn the_tables_open_on_the_hot_path_and_are_as_worked_by_hand() {
    let mut browser = open(&Synthetic::solver());
    let top_down = [
        "main 90 5",
        " solve 70 20",
        "  loop at solve.c:10 70 20",
        "   dot 50 50",
        "    dot.c:21 50 50",
        "   solve.c:12 20 20",
        " check 15 0",
        " main.c:7 5 5",
        "[truncated] 6 0",
        "[lost] 4 4",
    ];
    assert_eq!(rows(&mut browser), top_down);
    assert_eq!(browser.texts(".hot .name").join(">"), "main>solve>loop at solve.c:10>dot>dot.c:21");
    assert_eq!(browser.texts(".hot.inlined .ipc"), ["≈ 0.40"]);
    assert!(browser.texts(".caution").concat().starts_with("6% of the samples have truncated"));

    browser.click("#collapse");
    browser.click("#outline .mark button");
    let opened = ["[truncated] 6 0", " solve 6 6", "  loop at solve.c:10 6 6", "   solve.c:12 6 6"];
    assert_eq!(rows(&mut browser)[1..5], opened);
    browser.click("#hot-path");
    assert_eq!(rows(&mut browser), top_down);

    browser.click("#show-bottom-up");
    let callers = ["dot 65 65", " solve 50 50", "  main 50 50", " check 15 15", "solve 76 26"];
    assert_eq!(rows(&mut browser)[..5], callers);
    browser.click("#show-flat");
    assert_eq!(
        rows(&mut browser)[..4],
        ["dot 65 65", " dot.c:21 65 65", "solve 76 26", "main 90 5"]
    );
    browser.click("#outline thead .total button");
    assert_eq!(rows(&mut browser)[..3], ["main 90 5", "solve 76 26", "dot 65 65"]);

    assert_eq!(browser.texts("#ranks tbody .name")[..3], ["The whole job", "dot", "solve"]);
    assert_eq!(browser.texts("#ranks .ratio")[..3], ["1.00", "1.23", "1.23"]);
    assert_eq!(browser.texts("#ranks .busiest")[..3], ["–", "rank 1", "–"]);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn the_flame_graph_zooms_and_has_the_colours_of_the_bottlenecks() {
    let mut browser = open(&Synthetic::solver());
    let cause =
        |browser: &mut Browser, name| browser.each::<String>(&flame(name), "it.dataset.cause");
    assert_eq!(widths(&mut browser, "dot"), [15, 50]);
    assert_eq!(cause(&mut browser, "dot"), ["≈ Memory or core"; 2]);
    assert_eq!(cause(&mut browser, "solve.c:12"), ["≈ Useful work"; 2]);
    let colours: Vec<String> = ["dot", "solve.c:12"]
        .map(|name| browser.each(&flame(name), "getComputedStyle(it).backgroundColor").remove(0))
        .into();
    assert_ne!(colours[0], colours[1]);

    browser.click(&flame("check"));
    assert_eq!([widths(&mut browser, "dot"), widths(&mut browser, "solve")], [vec![100], vec![]]);
    assert_eq!(browser.texts(".chosen .name"), ["check"]);
    assert!(browser.texts(".detail").concat().contains("called at main.c:6"));
    browser.click("#whole-flame");
    assert_eq!(widths(&mut browser, "dot"), [15, 50]);

    browser.click("#show-blocked");
    assert_eq!(widths(&mut browser, "load"), [75]);
    assert_eq!(cause(&mut browser, "load"), ["Disk"]);
    assert_eq!(cause(&mut browser, "pthread_mutex_lock"), ["Locks"]);
    assert_eq!(rows(&mut browser)[..2], ["main 100 25", " load 75 75"]);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn the_cores_other_thread_is_a_fifth_share_wherever_the_four_are() {
    let mut browser = open(&Synthetic::on_a_shared_core());
    let share = browser.texts("#topdown div:has(> [title=smt_contention]) b").concat();
    assert!(share.starts_with("25"), "{share}");
    assert!(browser.texts("#core dt").concat().contains("Top-Down: Shared core"));
    let bar = "[...it.children].map(part => parseFloat(part.style.width)).map(Math.round)";
    assert_eq!(browser.each::<Vec<u32>>("#outline .stacked", bar)[0], [40, 0, 10, 25, 25]);
    browser.click(&flame("dot"));
    assert!(browser.texts(".detail").concat().contains("≈ Shared core 25"));
    assert_eq!(browser.complaints(), [""; 0]);

    let mut browser = open(&Synthetic::solver());
    assert_eq!(browser.each::<usize>("#outline .stacked", "it.children.length")[0], 4);
    assert!(!browser.texts("#core, #topdown, #paths").concat().contains("Shared core"));
}

#[test]
fn a_search_marks_its_matches_and_counts_each_sample_once() {
    let mut browser = open(&Synthetic::solver());
    browser.fill("#paths input", "DOT");
    assert!(browser.texts("#paths output").concat().starts_with("Matches have 65.0"));
    assert_eq!(browser.texts(".flame .match").len(), 4);
    let ways = ["main", "solve", "loop at solve.c:10", "dot", "check", "dot"];
    assert_eq!(browser.texts("#outline .name"), ways);

    browser.fill("#paths input", "(.*");
    assert_eq!(browser.texts("#paths output"), ["No match"]);
    assert_eq!(rows(&mut browser), [""; 0]);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn symbols_stay_text_and_without_counters_colours_say_whose_code_it_is() {
    let name = format!("x{HOSTILE}\u{202e}");
    let mut browser =
        open(&Synthetic::new(&[Sampled::ran(&format!("{name};:3;c/read;!copy"), 50)]));
    for place in ["#verdict", ".flame", "#outline"] {
        let text = browser.texts(place).concat();
        assert!(text.contains(HOSTILE) && !text.contains('\u{202e}'), "{place}: {text}");
    }
    assert!(browser.texts("img, .ipc, #balance").is_empty());
    assert_eq!(browser.texts(".causes span"), ["The job's code", "System libraries", "The kernel"]);
}

#[test]
fn a_hundred_thousand_stacks_make_a_small_page_that_has_the_large_ones() {
    let long = "of_a_rather_long_name_".repeat(4);
    let small = (0..100_000).map(|at| {
        let path = format!("main;a{}_{long};b{}_{long};c{}_{long}", at % 97, at % 1009, at % 5003);
        Sampled::ran(&path, 1)
    });
    let deep = Sampled::ran(&format!("main;{}needle", "down;up;".repeat(150)), 25_000);
    let recording = Synthetic::new(&small.chain([deep]).collect::<Vec<_>>());
    let mut browser = open(&recording);

    let bytes = fs::metadata(recording.path("page.html")).unwrap().len();
    assert!(bytes < 3_000_000, "{bytes}");
    assert!(browser.texts("#paths").concat().contains("The smallest paths are left out"));
    assert_eq!(widths(&mut browser, "needle"), [20]);
    assert_eq!(rows(&mut browser)[0], "main 100 0");
    assert_eq!(browser.texts(".rest button"), ["Show 83 more"]);
    browser.fill("#paths input", "needle");
    assert!(browser.texts("#paths output").concat().starts_with("Matches have at least 20.0"));
    assert_eq!(browser.complaints(), [""; 0]);
}
