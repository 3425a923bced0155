//! Marks the intervals in which the clock was set, the collector was held up, or counters were paused.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use trident_core::model::{Gap, Interval, Marker, Note, NoteCode};

/// NTP slews the monotonic clock too, so the two clocks differ only after a step or a suspend.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_millis(500);
/// An interval may be this much longer than planned without a note.
const LEEWAY: Duration = Duration::from_secs(2);

/// `previous` is the end of the interval before, and `planned` the length that intervals should have.
pub fn annotate(interval: &mut Interval, previous: Timestamp, planned: Duration, paused: bool) {
    let Interval { sample, notes, markers, gap, .. } = interval;
    let mut mark = |code, text: &str, label| {
        notes.push(Note::new(code, text));
        markers.push(Marker { time: sample.end, label });
    };
    let mut start = sample.end.checked_sub(sample.length).unwrap_or(previous);
    let step = start.duration_since(previous);
    if step.abs() < SMALLEST_STEP {
        start = previous.min(sample.end);
    } else {
        let way = if step.is_negative() { "back" } else { "forward" };
        let text = "The clock was set, or the node slept: times jump, but lengths and counts hold.";
        let label = format!("the clock went {way} {:.1} s", step.abs().as_secs_f64());
        mark(NoteCode::ClockStep, text, label);
    }
    if sample.length > planned + LEEWAY {
        let text = "The collector was held up, so one interval is long; counting went on.";
        let label = format!("the collector was held up: one interval of {:.1?}", sample.length);
        mark(NoteCode::LongInterval, text, label);
    }
    if paused {
        let reason = "the counters were paused".to_owned();
        *gap = Some(Gap { start, end: sample.end, reason });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The markers of an interval of `length` seconds, in which the time of day moved by `moved`.
    fn labels(length: u64, moved: i64) -> Vec<String> {
        let time = |seconds: i64| Timestamp::from_second(1_000_000 + seconds).unwrap();
        let mut interval = Interval::default();
        (interval.sample.end, interval.sample.length) = (time(moved), Duration::from_secs(length));
        annotate(&mut interval, time(0), Duration::from_secs(1), false);
        interval.markers.into_iter().map(|marker| marker.label).collect()
    }

    #[test]
    fn a_step_of_the_clock_is_told_from_a_long_interval() {
        assert_eq!(labels(1, 1), [""; 0]);
        assert_eq!(labels(1, 3601), ["the clock went forward 3600.0 s"]);
        assert_eq!(labels(1, -59), ["the clock went back 60.0 s"]);
        assert_eq!(labels(60, 60), ["the collector was held up: one interval of 60.0s"]);
    }
}
