//! Fills in a run's header: absent events, the CPU model, and notes on how far to trust the counts.

use trident_core::model::constants::MULTIPLEXED;
use trident_core::model::{Header, Note, NoteCode};

use super::clock::{Clock, MIN_GIGAHERTZ};
use super::survey::Survey;
use crate::import::perf::event;
use crate::import::perf::line::FULL_TIME;
use crate::import::perf::printed::Label;

/// A constant that keeps a run's counts from being divided by the length of other runs.
const UNKNOWN_LENGTH: &str = "unknown_length";

pub fn describe(header: &mut Header, survey: &Survey) {
    let all = survey.columns.iter().map(|((name, repeat), column)| (name, *repeat, column));
    let columns = || all.clone().filter(|(_, _, column)| column.printed.is_none());
    for (name, _, column) in columns().filter(|(_, _, column)| !column.counted) {
        if !columns().any(|(other, _, column)| other == name && column.counted) {
            let why = if column.supported { "not counted" } else { "not supported" };
            header.absent.insert(name.clone(), format!("the file lists it as {why}"));
        }
    }
    let mut note = |code, text: String| header.notes.push(Note::new(code, text));

    let running = columns().map(|(_, _, column)| column.least_running).filter(|r| *r < FULL_TIME);
    if let Some(least) = running.clone().min() {
        header.host.constants.insert(MULTIPLEXED.to_owned(), 1.0);
        let text = format!(
            "{} of the counts are perf's estimates, from events that ran for as little as {:.2} % of the time",
            running.count(),
            least as f64 / 100.0
        );
        note(NoteCode::Multiplexed, text);
    }
    if let Some((name, ..)) =
        columns().find(|(name, repeat, _)| *repeat > 0 && *name != event::DURATION)
    {
        let text = format!("{name} is listed more than once; totals hold an event's first count");
        note(NoteCode::RepeatedEvents, text);
    }
    if survey.length() == 0 {
        header.host.constants.insert(UNKNOWN_LENGTH.to_owned(), 1.0);
        let text = "the file does not say how long the run took, so it has no rates; keep perf's \
                    last lines, or add -e duration_time or -I";
        note(NoteCode::UnknownLength, text.to_owned());
    }
    let clock = Clock::of(survey);
    if clock == Some(Clock::Either) {
        let text = "the file does not say whether task-clock is that of a busy job or of whole CPUs \
                    (-a, -C), which may have been idle, so the CPU time is not known; for a job, add \
                    -e user_time,system_time, or leave out -x and -j and keep perf's title";
        note(NoteCode::WholeCpus, text.to_owned());
    } else if clock == Some(Clock::Cpus) {
        let rate = survey.gigahertz().map(|rate| {
            let idle = if rate < MIN_GIGAHERTZ { ", so they were mostly idle" } else { "" };
            format!("; each ran {:.1} million cycles a second{idle}", rate * 1e3)
        });
        let text = format!(
            "perf counted whole CPUs, whose clocks also run while they are idle, so the CPU time \
             is not known{}",
            rate.unwrap_or_default()
        );
        note(NoteCode::WholeCpus, text);
    }
    let of_core =
        || columns().filter(|(_, _, column)| column.counted && column.pmu.starts_with("cpu"));
    let is_kernels = |modifiers: &str| modifiers.contains('k') && !modifiers.contains('u');
    if of_core().next().is_some()
        && of_core().all(|(_, _, column)| is_kernels(&column.series.modifiers))
    {
        let text = "the events counted in kernel mode alone, so the metrics are the kernel's";
        note(NoteCode::KernelOnly, text.to_owned());
    }
    if survey.has_rounded_counts {
        note(NoteCode::RoundedCounts, "a spreadsheet has rounded the largest counts".to_owned());
    }

    let names: Vec<_> = columns().map(|(name, ..)| name.to_ascii_lowercase()).collect();
    header.host.smt = names.iter().any(|name| event::shows_smt(name));
    if let Some(machine) = &survey.title.likwid {
        header.host.cpu.clone_from(&machine.cpu);
        header.host.model = header.host.model.take().or(machine.model.map(str::to_owned));
    }
    if header.host.model.is_some() {
        return;
    }
    let has_shares = all.clone().any(|(_, _, column)| column.printed.is_some());
    if let Some(model) = event::model(&names).or_else(|| zen_by_width(survey)) {
        header.host.model = Some(model.to_owned());
        let text = format!("the formulas of {model} fit these events; --cpu names the real CPU");
        note(NoteCode::AssumedCpu, text);
    } else if names.iter().any(|name| name.contains("de_no_dispatch_per_slot")) && !has_shares {
        let text = "these events are those of amdzen4 and amdzen5, which differ in width; name one \
                    with --cpu to get Top-Down";
        note(NoteCode::UnknownCpu, text.to_owned());
    } else if of_core().next().is_some() && !has_shares {
        let text = "the events do not tell the CPU; --cpu MODEL gives Top-Down, if its events were counted";
        note(NoteCode::UnknownCpu, text.to_owned());
    }
}

/// Zen 4 and Zen 5 have the same events. But a Top-Down share that perf printed beside its count
/// reveals the number of slots in a cycle.
fn zen_by_width(survey: &Survey) -> Option<&'static str> {
    /// A smaller share is printed with too few digits.
    const MIN_SHARE: f64 = 0.05;
    let count = |name: &str| {
        let mut counted = survey.columns.values().filter(|column| column.counted);
        Some(counted.find(|column| column.name_in_table() == name)?.total)
    };
    let width = |(event, metric): (&str, &str)| {
        let matches = |label: Label| label.metric.name == metric && !label.is_bare;
        let column = survey.columns.values().find(|column| column.printed.is_some_and(matches))?;
        let share = column.total * column.printed?.metric.step / column.values as f64;
        Some(count(event)? / count("ls_not_halted_cyc")? / share).filter(|_| share > MIN_SHARE)
    };
    let shares = [
        ("ex_ret_ops", "retiring"),
        ("de_no_dispatch_per_slot.backend_stalls", "backend_bound"),
        ("de_no_dispatch_per_slot.no_ops_from_frontend", "frontend_bound"),
    ];
    let widths: Vec<_> = shares.into_iter().filter_map(width).collect();
    let fits =
        |slots: f64| !widths.is_empty() && widths.iter().all(|width| (width - slots).abs() < 0.3);
    [(6.0, "amdzen4"), (8.0, "amdzen5")]
        .into_iter()
        .find_map(|(slots, cpu)| fits(slots).then_some(cpu))
}
