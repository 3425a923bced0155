use std::sync::Arc;

use proptest::prelude::*;

use super::evidence::places_sentence;
use super::example::{blocked, charge, frames, profile, ran, thread};
use super::{By, Calls, Overview, Pruning, Row, Scale, View, Wait, brief};
use crate::analysis::example::{JOB, reading, seeded, skylake_core, virtual_machine};
use crate::analysis::{Accumulator, Bottleneck, Per};
use crate::catalog::Catalog;
use crate::model::profile::Weight;
use crate::model::{Host, Profile, Record};

const ALL: Pruning = Pruning { by: &[By::Cpu], least: 0.0, rows: usize::MAX, levels: usize::MAX };

/// The tree of a job with ten seconds of CPU time.
fn calls(profile: &Profile) -> Calls<'_> {
    Calls::new(profile, Scale::new(profile, Some(10.0), None))
}

/// Each row as its indented label, its inclusive and exclusive samples, and a star if it is hot.
fn listed(profile: &Profile, view: View, pruning: Pruning) -> Vec<String> {
    let line = |row: Row| {
        let (indent, star) = (" ".repeat(row.depth), if row.is_hot(By::Cpu) { "*" } else { "" });
        let (all, exclusive) = (row.inclusive.samples, row.exclusive.samples);
        format!("{indent}{} {all} {exclusive}{star}", row.frame.label())
    };
    calls(profile).rows(view, pruning).into_iter().map(line).collect()
}

fn solver() -> Profile {
    profile(&[
        ("main :5 solve @10 +dot :21", ran(50)),
        ("main :5 solve @10 :12", ran(20)),
        ("main :6 check :31 dot :21", ran(15)),
        ("main :7", ran(5)),
        ("[truncated] solve @10 :12", ran(6)),
        ("[lost]", ran(4)),
    ])
}

#[test]
fn the_three_views_of_a_small_program_are_as_worked_by_hand() {
    let top_down = [
        "main 90 5*",
        " solve 70 20*",
        "  loop at solve.c:10 70 20*",
        "   dot 50 50*",
        "    dot.c:21 50 50*",
        "   solve.c:12 20 20",
        " check 15 0",
        "  dot 15 15",
        "   dot.c:21 15 15",
        " main.c:7 5 5",
        "[truncated] 6 0",
        " solve 6 6",
        "  loop at solve.c:10 6 6",
        "   solve.c:12 6 6",
        "[lost] 4 4",
    ];
    assert_eq!(listed(&solver(), View::TopDown, ALL), top_down);
    let bottom_up = [
        "dot 65 65*",
        " solve 50 50*",
        "  main 50 50*",
        " check 15 15",
        "  main 15 15",
        "solve 76 26",
        " main 70 20",
        " [truncated] 6 6",
        "main 90 5",
        "[lost] 4 4",
    ];
    assert_eq!(listed(&solver(), View::BottomUp, ALL), bottom_up);
    let flat = [
        "dot 65 65*",
        " dot.c:21 65 65*",
        "solve 76 26",
        " loop at solve.c:10 76 26",
        "  solve.c:12 26 26",
        "main 90 5",
        " main.c:5 70 0",
        " main.c:6 15 0",
        "check 15 0",
        " check.c:31 15 0",
    ];
    assert_eq!(listed(&solver(), View::Flat, Pruning { least: 0.1, ..ALL }), flat);
    let largest = listed(&solver(), View::TopDown, Pruning { rows: 3, ..ALL });
    assert_eq!(largest, top_down[..3]);
}

#[test]
fn the_overview_shares_out_the_jobs_cpu_time_and_counts_the_marks() {
    let mut profile = solver();
    let overview = Overview::of(&calls(&profile));
    let counts = [overview.whole_samples(), overview.truncated_samples, overview.lost_samples];
    assert_eq!(counts, [90, 6, 4]);
    let [top, next, _] = &overview.places[..] else { panic!("{:?}", overview.places) };
    assert_eq!((&*top.function.name, &*top.source()), ("dot", "dot.c:21"));
    assert!((top.amounts.cpu_seconds.unwrap() - 6.5).abs() < 1e-9);
    assert_eq!(next.in_loop.unwrap().label(), "loop at solve.c:10");
    assert!(overview.warnings().concat().starts_with("6% of the samples have truncated"));

    profile.event = "page-faults".into();
    assert_eq!(calls(&profile).total.cpu_seconds, None);
    let text = places_sentence(&calls(&profile), Bottleneck::Unknown).unwrap();
    assert!(text.starts_with("Of its page-faults, 65% was in dot"), "{text}");
}

#[test]
fn a_path_of_any_depth_needs_no_stack() {
    let deep = profile(&[(&("even :2 odd :3 ".repeat(10_000) + "leaf"), ran(10))]);
    let work = move || {
        let lengths = [View::TopDown, View::BottomUp, View::Flat]
            .map(|view| calls(&deep).rows(view, ALL).len());
        (lengths, Overview::of(&calls(&deep)).hot_path.len())
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap();
    assert_eq!(thread.join().unwrap(), ([20_001, 20_001, 5], 20_001));
}

#[test]
fn a_wait_in_an_inlined_library_call_is_at_the_calling_line() {
    let profile = profile(&[("work :14 +std::lock :3 c/pthread_mutex_lock !futex", blocked(3))]);
    assert_eq!(
        places_sentence(&calls(&profile), Bottleneck::LockWait).unwrap(),
        "Of its waiting for locks, 100% was in work (work.c:14, calling std::lock)."
    );
    let rows = calls(&profile).rows(View::TopDown, Pruning { by: &[By::Blocked], ..ALL });
    let sites: Vec<_> = rows.iter().map(|row| row.called_at.map(|at| at.line)).collect();
    assert_eq!(sites, [None, Some(14), Some(3), None]);
}

#[test]
fn a_wait_is_named_by_the_users_line_and_fits_the_verdict() {
    let lock = "c/clone3 work :4 c/pthread_mutex_lock c/__lll_lock_wait !futex_wait !schedule";
    let profile = profile(&[
        ("main :9 c/pthread_join c/__futex_abstimed_wait !futex_wait !schedule", blocked(50)),
        (lock, blocked(30)),
        ("c/clone3 work :6 c/read !io_schedule !schedule", blocked(20)),
        ("c/clone3 work :5", ran(100)),
    ]);
    let text = |bottleneck| places_sentence(&calls(&profile), bottleneck).unwrap();
    assert_eq!(
        text(Bottleneck::LockWait),
        "Of its waiting for locks, 100% was in work (work.c:4, calling pthread_mutex_lock)."
    );
    assert!(text(Bottleneck::IoLatency).ends_with("100% was in work (work.c:6, calling read)."));
    assert!(text(Bottleneck::Idle).contains("50% was in main (main.c:9, calling pthread_join)"));
    assert_eq!(text(Bottleneck::MemoryLatency), "Of its CPU time, 100% was in work (work.c:5).");

    let rows =
        calls(&profile).rows(View::BottomUp, Pruning { by: &[By::Blocked], levels: 1, ..ALL });
    let exclusive: Vec<_> =
        rows.iter().map(|row| (&*row.frame.name, row.exclusive.blocked_seconds)).collect();
    assert_eq!(exclusive, [("main", 50.0), ("work", 50.0)]);
    let rows = calls(&profile).rows(View::TopDown, Pruning { by: &[By::Blocked], ..ALL });
    let wait = |name: &str| rows.iter().find(|row| &*row.frame.name == name).unwrap().wait;
    assert_eq!(["main", "work", "read"].map(wait), [Wait::Join, Wait::Lock, Wait::Disk].map(Some));
}

#[test]
fn an_interrupt_is_no_callee() {
    let queued = Weight { run_queue_ns: 1 << 30, ..Weight::default() };
    let profile = profile(&[("main :5 !asm_sysvec_apic_timer_interrupt !schedule", queued)]);
    let text = places_sentence(&calls(&profile), Bottleneck::CpuWait).unwrap();
    assert_eq!(text, "Of its waiting for a CPU, 100% was in main (main.c:5).");
}

#[test]
fn a_place_has_its_own_top_down_if_it_has_the_samples() {
    let group = skylake_core();
    // Of Skylake's 400 slots in 100 cycles, `retired` do work and the back end loses the rest.
    let counted = |samples: u64, retired: i64| {
        let [cycles, retired] = [100, retired].map(|count| count * samples.cast_signed());
        // A front end that never stalled would be a dead counter.
        let values = [cycles, retired, 1, retired, retired, 0];
        Weight { readings: vec![reading(&group, samples, samples, &values)], ..ran(samples) }
    };
    let profile = profile(&[
        ("main dense", counted(600, 360)),
        ("main sparse", counted(390, 40)),
        ("main rare", counted(10, 200)),
    ]);
    let (catalog, host) =
        (Catalog::builtin(), Host { model: Some("skylakex".into()), ..Host::default() });
    let calls = Calls::new(&profile, Scale::new(&profile, Some(10.0), Some((&catalog, &host))));
    let rounded = |value: Option<f64>| value.map(|value| format!("{value:.2}")).unwrap_or_default();
    let places = Overview::of(&calls).places.into_iter().map(|place| place.estimates);
    let values: Vec<_> =
        places.map(|place| [place.ipc, place.backend_bound].map(rounded)).collect();
    assert_eq!(values, [["3.60", "0.10"], ["0.40", "0.90"], ["", ""]]);
    // The three places lose 60, 351 and 5 of the 416 lost slots.
    let text = places_sentence(&calls, Bottleneck::MemoryLatency).unwrap();
    let losses = "84% was in sparse (sparse.c:1) and 14% in dense (dense.c:1).";
    assert!(text.ends_with(losses), "{text}");
}

#[test]
fn a_serial_place_is_uneven_and_noise_is_not() {
    let mut profile = profile(&[]);
    for (tid, samples) in (1..).zip([130, 90, 90, 90]) {
        let worker = thread(tid, Some((tid - 1) / 2));
        charge(&mut profile, &frames("main shared"), &worker, &ran(samples));
    }
    charge(&mut profile, &frames("main serial"), &thread(3, Some(1)), &ran(100));
    charge(&mut profile, &frames("main shared"), &thread(9, None), &ran(1));
    let overview = Overview::of(&calls(&profile));
    let text = |balance: Option<super::Balance>| {
        let each = balance.unwrap().places.into_iter();
        let each = each.map(|spread| {
            format!("{} {:.1} {}", spread.busiest, spread.max / spread.mean, spread.uneven)
        });
        each.collect::<Vec<_>>()
    };
    assert_eq!(text(overview.threads), ["app (1) 1.3 false", "app (3) 4.0 true"]);
    assert_eq!(text(overview.ranks), ["rank 0 1.1 false", "rank 1 2.0 true"]);
}

#[test]
fn a_jobs_own_report_and_recording_have_its_paths() {
    let mut run = Accumulator::new(Per::Process, Arc::new(Catalog::builtin())).with_timelines();
    for record in &virtual_machine("app") {
        run.push(record);
    }
    run.push(&Record::Profile(solver().into()));

    assert!(run.job_records(JOB).contains(&Record::Profile(solver().into())));
    let verdict = run.job_report(JOB).unwrap().jobs.remove(0).verdict;
    assert!(verdict.text.contains("65% was in dot (dot.c:21) and 26% in solve"), "{verdict:?}");
    assert_eq!(run.bottleneck(JOB), Some(verdict.bottleneck));
}

#[test]
fn a_long_name_keeps_what_tells_it_apart() {
    let name = "std::vector<std::pair<int, int>>::push_back(std::pair<int, int> const&)";
    assert_eq!(brief(name, 50), "std::vector<std::pair<int, int>>::push_back(…)");
    assert_eq!(brief(name, 30), "std::vector<…>::push_back(…)");
    assert_eq!(brief("<Vec<some::Long> as Drop>::drop", 25), "<Vec<…> as Drop>::drop");
    assert_eq!(brief("geometry::Point::operator<", 18), "geomet…::operator<");
}

proptest! {
    #![proptest_config(seeded())]

    /// The expected values are counted on the paths' texts, in which recursion is common.
    #[test]
    fn a_function_counts_each_sample_once_despite_recursion(
        paths in prop::collection::vec(("[a-d]( :2 [a-d]| @3 :4 [a-d]| \\+[a-d]){0,8}", 1..100_u64), 1..30),
    ) {
        let weights: Vec<_> = paths.iter().map(|(path, samples)| (&**path, ran(*samples))).collect();
        let profile = profile(&weights);
        let count = |has: &dyn Fn(&str) -> bool| -> u64 {
            paths.iter().filter(|(path, _)| has(path)).map(|(_, samples)| samples).sum()
        };
        for view in [View::Flat, View::BottomUp] {
            let rows = calls(&profile).rows(view, ALL);
            for row in rows.iter().filter(|row| row.depth == 0) {
                let name = &*row.frame.name;
                prop_assert_eq!(row.inclusive.samples, count(&|path| path.contains(name)));
                prop_assert_eq!(row.exclusive.samples, count(&|path| path.ends_with(name)));
            }
            let tops = rows.iter().filter(|row| row.depth == 0).map(|row| row.exclusive.samples);
            prop_assert_eq!(tops.sum::<u64>(), count(&|_| true));
        }
    }
}
