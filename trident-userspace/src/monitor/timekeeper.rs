//! Marks the intervals whose time is not what it seems.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use trident_core::model::{Gap, Marker, Note, NoteCode, Record, Sample};

/// NTP slews the monotonic clock too, so the two part only by a step or a suspend.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_millis(500);
/// By this much an interval may overrun unremarked.
const LEEWAY: Duration = Duration::from_secs(2);

/// What must be said before `sample`, which follows one that ended at `previous`.
pub fn remarks(
    sample: &Sample,
    previous: Timestamp,
    interval: Duration,
    paused: bool,
) -> Vec<Record> {
    let mut records = Vec::new();
    let mut mark = |code, text: &str, label| {
        records.push(Record::Note(Note::new(code, text)));
        records.push(Record::Marker(Marker { time: sample.end, label }));
    };
    let mut start = sample.end.checked_sub(sample.length).unwrap_or(previous);
    let step = start.duration_since(previous);
    if step.abs() < SMALLEST_STEP {
        start = previous.min(sample.end);
    } else {
        let way = if step.is_negative() { "back" } else { "forward" };
        let text = "The clock was set, or the node slept: times jump, but lengths and counts hold.";
        mark(
            NoteCode::ClockStep,
            text,
            format!("the clock went {way} {:.1} s", step.abs().as_secs_f64()),
        );
    }
    if sample.length > interval + LEEWAY {
        let text = "The collector was held up, so one interval is long; counting went on.";
        let label = format!("the collector was held up: one interval of {:.1?}", sample.length);
        mark(NoteCode::LongInterval, text, label);
    }
    if paused {
        let reason = "the counters were paused".to_owned();
        records.push(Record::Gap(Gap { start, end: sample.end, reason }));
    }
    records
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a sample of `length` seconds, in which the time of day moved by `moved`.
    fn labels(length: u64, moved: i64) -> Vec<String> {
        let time = |seconds: i64| Timestamp::from_second(1_000_000 + seconds).unwrap();
        let sample =
            Sample { end: time(moved), length: Duration::from_secs(length), ..Sample::default() };
        let records = remarks(&sample, time(0), Duration::from_secs(1), false).into_iter();
        records
            .filter_map(|r| if let Record::Marker(m) = r { Some(m.label) } else { None })
            .collect()
    }

    #[test]
    fn a_step_of_the_clock_is_told_from_a_long_interval() {
        assert_eq!(labels(1, 1), [""; 0]);
        assert_eq!(labels(1, 3601), ["the clock went forward 3600.0 s"]);
        assert_eq!(labels(1, -59), ["the clock went back 60.0 s"]);
        assert_eq!(labels(60, 60), ["the collector was held up: one interval of 60.0s"]);
    }
}
