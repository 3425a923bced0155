use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use trident_core::analysis::Amount::Whole;
use trident_core::analysis::example::{group, reading, seeded, server, virtual_machine};
use trident_core::analysis::paths::example::{charge, frames, ran, thread};
use trident_core::analysis::paths::{self, By, Pruning, View};
use trident_core::analysis::{Accumulator, Per, Report, mpi};
use trident_core::model::mpi::Kind;
use trident_core::model::profile::{Thread, Weight};
use trident_core::model::{Note, NoteCode, Record, Series};
use unicode_width::UnicodeWidthChar;

use super::{Table, units};
use crate::Format;
use crate::tests::{accumulate, acts_on_a_terminal, catalog, names};

fn table(colour: bool, records: &[Record]) -> String {
    let mut run = Accumulator::new(Per::Process, catalog());
    let (mut table, mut out) = (Table::new(colour, TimeZone::UTC), Vec::new());
    for record in records {
        run.push(record);
        table.push(record, &run, &mut out).unwrap();
    }
    table.summary(&run.summary().into(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn columns(line: &str) -> usize {
    line.chars().map(|c| c.width().unwrap()).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn mpi_names_stay_text_and_fit_the_width(name in names(), ranks in 0..20_u32, count in any::<u64>()) {
        let mut calls = mpi::example::ring(&name, 0..ranks);
        for rank in calls.ranks.values_mut() {
            (rank.library, rank.polls_sampled, rank.mpi_ns) = (name.clone().into(), true, count >> 4);
            let many = mpi::example::operation(Kind::OneSided, count, 1, None);
            rank.operations.insert(name.clone().into(), many);
        }
        calls.ranks.extend(mpi::example::ring("b", ranks..ranks + 1).ranks);
        calls.obstacles.insert(Note::new(NoteCode::MpiStatic, name));
        let text = table(false, &mpi::example::run("a", 0, calls));
        prop_assert!(text.contains("Own IPC"), "{text}");
        prop_assert!(!text.contains(acts_on_a_terminal), "{text}");
        prop_assert!(text.lines().all(|line| columns(line) <= 80), "{text}");
    }

    #[test]
    fn symbols_stay_text_and_fit_the_width(name in names(), file in names(), depth in 0..40_usize) {
        let mut profile = paths::example::profile(&[]);
        for level in 0..=depth {
            let mut frames = frames(&("a @2 :3 ".repeat(level) + "b :4 c/read"));
            for frame in &mut frames {
                (frame.name, frame.file) = (format!("{name}{}", frame.name).into(), file.clone().into());
            }
            let weight = Weight { blocked_ns: 1 << 30, ..ran(100) };
            charge(&mut profile, &frames, &Thread { comm: name.clone().into(), ..thread(1 + u32::from(level == 0), None) }, &weight);
        }
        let mut records = server(&["athena"]);
        records.push(Record::Profile(profile.into()));
        let mut text = table(false, &records).into_bytes();
        let run = accumulate(Per::Process, catalog(), &records);
        for view in [View::TopDown, View::BottomUp, View::Flat] {
            let pruning = Pruning { by: &[By::Cpu], least: 0.01, rows: 100, levels: 99 };
            crate::view(&run.summary().into(), (view, pruning), Format::Table, false, &mut text)?;
        }
        let text = String::from_utf8(text)?;
        prop_assert!(text.contains("Hot path") && !text.contains(acts_on_a_terminal), "{text}");
        prop_assert!(text.lines().all(|line| columns(line) <= 80), "{text}");
    }
}

#[test]
fn the_bar_has_each_shares_length_and_the_words_say_what_it_is() {
    let text = table(false, &server(&["athena"]));
    // 40, 5, 15 and 40 % of 70 columns end at 28, 31.5, 42 and 70.
    let bar = text.lines().find(|line| line.starts_with("Top-Down")).unwrap();
    let [useful, bad, fetch, rest] = ['█', '×', '▒', '░'].map(|glyph| bar.matches(glyph).count());
    assert!(useful == 28 && (3..=4).contains(&bad) && bad + fetch == 14 && rest == 28, "{text}");
    for words in [
        "40% useful work",
        "5% bad guesses",
        "15% code fetch",
        "40% memory or core",
        "1.00 CPUs busy",
        "1.50 instructions/cycle",
        "12.8 GB/s read",
        "100 MB/s written",
        "~3,520,000,000  UOPS_ISSUED.ANY (counted 50% of the time)",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[test]
fn a_missing_pmu_is_mentioned_on_one_line_only() {
    let text = table(false, &virtual_machine("athena"));
    let about = ["PMU", "not measured", "cycles", "Top-Down", "IPC", "Memory"];
    let lines: Vec<_> = text.lines().filter(|l| about.iter().any(|w| l.contains(w))).collect();
    assert_eq!(lines, ["Note: Software events only: no PMU."]);
}

#[test]
fn a_short_first_interval_is_shown_only_if_another_follows() {
    let mut records = virtual_machine("athena");
    let intervals = |records: &[Record]| table(false, records).matches("── athena").count();
    assert_eq!(intervals(&records[..4]), 1);
    let Record::Sample(first) = &mut records[3] else { panic!() };
    first.length = Duration::from_millis(600);
    assert_eq!((intervals(&records[..4]), intervals(&records)), (0, 2));
}

#[test]
fn an_interval_lists_the_five_busiest_and_counts_the_rest() {
    let text = table(false, &server(&["one", "two", "three", "four", "five", "sixth", "seventh"]));
    let (interval, summary) = text.split_once("Summary").unwrap();
    assert!(interval.contains("five") && !interval.contains("sixth"), "{text}");
    assert!(interval.contains("and 2 more processes") && summary.contains("seventh"), "{text}");
}

#[test]
fn colour_changes_nothing_but_the_colour() {
    let records = server(&["athena"]);
    let coloured = table(true, &records);
    let mut parts = coloured.split('\x1b');
    let start = parts.next().unwrap().to_owned();
    let plain = parts.fold(start, |text, part| text + part.split_once('m').unwrap().1);
    assert_ne!(coloured, plain);
    assert_eq!(plain, table(false, &records));
}

#[test]
fn numbers_round_into_the_next_unit() {
    let short = [0, 99_999, 100_000, 999_499, 999_500, -1_234_567].map(|n| units::short(Whole(n)));
    assert_eq!(short, ["0", "99,999", "100k", "999k", "1.00M", "-1.23M"]);
    let exact = [999, 1000, -999, -123_456].map(|n| units::exact(Whole(n)));
    assert_eq!(exact, ["999", "1,000", "-999", "-123,456"]);
    let times = [0.0, 50e-6, 0.9996, 12.34, 900.0, 9000.0, 864_000.0].map(units::seconds);
    assert_eq!(times, ["0 s", "50.0 µs", "1.00 s", "12.3 s", "15.0 min", "2.50 h", "10.0 d"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_name_or_count_breaks_the_80_columns_or_reaches_the_terminal(
        name in names(),
        value in prop_oneof![any::<i64>(), 0..2000_i64],
        counted_ns in 0..=1000_u64,
        scale in prop_oneof![Just(1.0), 1e-9..1e30],
    ) {
        let mut named = group("software", 1, &[]);
        Arc::make_mut(&mut named).series.push(Series { scale, ..Series::counter(&name) });
        let extra = reading(&named, 1000, counted_ns, &[value]);
        for mut records in [virtual_machine(&name), server(&[&name, "plain"])] {
            for record in &mut records {
                match record {
                    Record::Header(header) => {
                        header.host.name.clone_from(&name);
                        header.absent.insert(format!("no {name}"), name.clone());
                    }
                    Record::Sample(sample) => {
                        sample.jobs[0].1.push(extra.clone());
                        sample.tasks[0].readings.push(extra.clone());
                    }
                    _ => {}
                }
            }
            records.push(Record::Note(Note::new(NoteCode::Overflow, &name)));
            let text = table(false, &records);
            prop_assert!(!text.contains(acts_on_a_terminal), "{text:?}");
            prop_assert!(text.lines().all(|line| columns(line) <= 80), "{text}");
        }
    }

    #[test]
    fn any_name_keeps_the_columns_aligned(name in names()) {
        let text = table(false, &server(&[&name, "plain"]));
        let rows = text.lines().filter(|line| line.starts_with("    400"));
        let ends: Vec<_> = rows.map(|row| columns(row.rsplit_once("1.50").unwrap().0)).collect();
        prop_assert_eq!(&ends, &[ends[0]; 4], "{}", text);
    }
}

#[test]
fn the_mpi_section_has_the_figures_worked_out_from_the_example() {
    let records = mpi::example::run("a", 0, mpi::example::ring("a", 0..4));
    let run = accumulate(Per::Job, catalog(), &records);
    let (mut report, mut out) = (Report::from(run.summary()), Vec::new());
    report.set_processor_speed(4e9);
    Table::new(false, TimeZone::UTC).summary(&report, &mut out).unwrap();
    let text = String::from_utf8(out).unwrap();
    let expected = "
MPI       4 ranks of Open MPI. Counting the calls took about 0.5% of the time.
          ███████████████████████████████████▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒░░░░░░░░░░░░░░
          █   50% computing       outside MPI (parallel efficiency)
          ▒   30% uneven work     waiting for the busiest (load balance 62%)
          ░   20% communicating   the rest (communication efficiency 80%)
Sent      4.00 GB in 4,000 messages   3.20 kB in 400 collective calls
Work      20.0G instructions outside MPI: 5.00 for each byte sent, and 5.00M for
          each message.
Needs     To keep up with ranks that each run 4.00G instructions a second, the
          network must carry at least 500 MB/s and 550 messages a second for
          each rank.
Own code  Without the time in MPI: ~1.00 instructions/cycle (IPC)
          ██████████████████░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░
          █  ~25% useful work        ×   ~0% bad guesses
          ▒   ~0% code fetch         ░  ~75% memory or core

  Operation                       Calls     Bytes Mean size      Time    Of all
  MPI_Allreduce                     400   3.20 kB       8 B    16.0 s       40%
  MPI_Send                        4,000   4.00 GB   1.00 MB    4.00 s       10%

  Rank                Computing    In MPI      Sent  Own IPC  █ own  ░ MPI
  0                      8.00 s    2.00 s   1.00 GB    ~1.00  █████████████░░░
  1                      4.00 s    6.00 s   1.00 GB    ~1.00  ██████░░░░░░░░░░
";
    assert!(text.contains(expected), "{text}");
}

#[test]
fn two_runs_of_mpirun_share_a_row_for_each_rank() {
    let mut calls = mpi::example::ring("a", 0..2);
    for (mut process, mut rank) in std::mem::take(&mut calls.ranks) {
        rank.world = Some(2);
        calls.ranks.insert(process.clone(), rank.clone());
        process.pid += 10;
        calls.ranks.insert(process, rank);
    }
    let text = table(false, &mpi::example::run("a", 0, calls));
    let rows = "█ own  ░ MPI
  0                      16.0 s    4.00 s   2.00 GB    ~1.00  █████████████░░░
  1                      8.00 s    12.0 s   2.00 GB    ~1.00  ██████░░░░░░░░░░

";
    for expected in ["MPI       2 ranks of", "more than once", rows, "Verdict   Waiting in MPI\n"] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
}

#[test]
fn probed_ranks_have_their_times_marked_and_unknown_sizes_are_not_zero() {
    let mut calls = mpi::example::ring("a", 0..4);
    calls.ranks.values_mut().for_each(mpi::example::probe);
    let text = table(false, &mpi::example::run("a", 0, calls));
    for expected in [
        "spent about 50% of their time inside MPI",
        "~30% uneven work     waiting for the busiest (load balance ~62%)",
        "Sent      4,000 messages of unknown size   400 collective calls of unknown size",
        "  MPI_Send                        4,000         -         -   ~4.00 s      ~10%",
        "  0                     ~8.00 s   ~2.00 s         -        -  █",
    ] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
}
