//! What a run's header says of its counts.

use super::{MULTIPLEXED, event, line::ALWAYS, survey::Survey};
use crate::model::{Header, Note};

pub fn describe(header: &mut Header, survey: &Survey) {
    let columns = || survey.columns.iter().map(|((name, repeat), column)| (name, *repeat, column));
    for (name, _, column) in columns().filter(|(_, _, column)| !column.counted) {
        if !columns().any(|(other, _, column)| other == name && column.counted) {
            let why = if column.supported { "not counted" } else { "not supported" };
            header.absent.insert(name.clone(), format!("the file lists it as {why}"));
        }
    }
    let mut note = |code, text: String| header.notes.push(Note::new(code, text));

    let running = columns().map(|(_, _, column)| column.least_running).filter(|r| *r < ALWAYS);
    if let Some(least) = running.clone().min() {
        header.host.constants.insert(MULTIPLEXED.to_owned(), 1.0);
        let text = format!(
            "{} of the counts are perf's estimates, from events that ran for as little as {:.2} % of the time",
            running.count(),
            least as f64 / 100.0
        );
        note("multiplexed", text);
    }
    if let Some((name, ..)) =
        columns().find(|(name, repeat, _)| *repeat > 0 && *name != event::DURATION)
    {
        let text = format!("{name} is listed more than once; totals hold an event's first count");
        note("repeated_events", text);
    }
    if survey.length() == 0 {
        let text = "the file does not say how long the run took, so it has no rates; keep perf's \
                    last lines, or add -e duration_time or -I";
        note("unknown_length", text.to_owned());
    }

    let names: Vec<_> = columns().map(|(name, ..)| name.to_ascii_lowercase()).collect();
    header.host.smt = names.iter().any(|name| event::shows_smt(name));
    if header.host.model.is_some() {
        return;
    }
    if let Some(model) = event::model(&names) {
        header.host.model = Some(model.to_owned());
        let text = format!("the formulas of {model} fit these events; --cpu names the real CPU");
        note("assumed_cpu", text);
    } else if columns().any(|(_, _, column)| column.counted && column.pmu.starts_with("cpu")) {
        let text = "the events do not tell the CPU; --cpu MODEL gives Top-Down, if its events were counted";
        note("unknown_cpu", text.to_owned());
    }
}
