//! Evaluates a table's formulas on the counts of one kind of core, and says how far each result
//! can be trusted.

use std::cell::OnceCell;

use super::filtered::{self, Doubt};
use super::{SHARE_TOLERANCE, is_core, unqualified, unreaped};
use crate::catalog::{LEVEL_1, Metric, Table};
use crate::formula::{EventId, Inputs, Missing, Outcome};
use crate::model::constants::{HARDWARE_PMUS, MULTIPLEXED, REHEARSAL};
use crate::model::{Host, SeriesKind, Total, Value};

/// The shares of Top-Down's level 1 count as measured only if their sum is this close to one.
const SUM_TOLERANCE: f64 = 0.005;

pub(super) struct Evaluator<'a> {
    table: &'a Table,
    host: &'a Host,
    seconds: f64,
    lacks_pmu: bool,
    /// Sorted by coverage, the best first.
    series: Vec<Count>,
    /// The modes that occur in `series`, in the order in which they are tried.
    modes: Vec<Modes>,
    /// The events whose counts are [not trusted](filtered), and so are not in `series`.
    dead: Vec<EventId>,
    /// The events that miss some of what [unreaped processes](unreaped) did.
    too_low: Vec<EventId>,
    adds_up: OnceCell<bool>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        table: &'a Table,
        host: &'a Host,
        totals: impl Iterator<Item = &'a Total>,
        seconds: f64,
        doubt: Doubt,
    ) -> Self {
        let mut counts = Vec::with_capacity(64);
        let mut too_low = Vec::new();
        for (group, total) in totals.enumerate() {
            too_low.extend(unreaped::events([total]).into_iter().filter_map(|name| table.id(name)));
            let coverage = total.coverage();
            for (series, &value) in total.group.series.iter().zip(&total.values) {
                let name = unqualified(&series.event, &total.group.pmu);
                let value = value as f64 * series.scale;
                let value = if coverage > 0.0 { value / coverage } else { f64::NAN };
                let modifiers = series.modifiers.as_str();
                let (kind, of_core) = (series.kind, is_core(&total.group.pmu));
                let count =
                    |event, modes| Count { event, modes, kind, group, of_core, coverage, value };
                // A user's formula may spell an event in full, with its PMU and its modifiers.
                if name != series.event || !modifiers.is_empty() {
                    let in_full = table.id(&series.to_string());
                    counts.extend(in_full.map(|event| count(event, Modes::ALL)));
                }
                counts.extend(table.id(name).map(|event| count(event, Modes::of(modifiers))));
            }
        }
        let is_dead =
            |count: &mut Count| count.of_core && doubt.applies_to(table, count.event, count.value);
        let dead = counts.extract_if(.., is_dead).map(|count| count.event).collect();
        add_user_and_kernel_sums(&mut counts);
        counts.sort_by(|a, b| b.coverage.total_cmp(&a.coverage));
        let lacks_pmu = host.constants.get(HARDWARE_PMUS) == Some(&0.0);
        let mut modes = vec![Modes::ALL];
        modes.extend(counts.iter().map(|count| count.modes).filter(|modes| *modes != Modes::ALL));
        modes.sort_unstable();
        modes.dedup();
        let adds_up = OnceCell::new();
        Self { table, host, seconds, lacks_pmu, series: counts, modes, dead, too_low, adds_up }
    }

    /// Each share of level 1 may be exact for the time in which its own events counted. If the
    /// shares do not add up to one, those times differed, and no share is exact for the whole time.
    pub fn value(&self, metric: &'a Metric) -> Value {
        let adds_up = || {
            let shares = LEVEL_1.map(|name| self.value_alone(self.table.metric(name)?).number());
            let [four @ .., sibling] = shares;
            let sum = four.into_iter().sum::<Option<f64>>();
            sum.is_none_or(|sum| (sum + sibling.unwrap_or(0.0) - 1.0).abs() <= SUM_TOLERANCE)
        };
        match self.value_alone(metric) {
            Value::Measured(share)
                if LEVEL_1.contains(&&*metric.name) && !self.adds_up.get_or_init(adds_up) =>
            {
                Value::Estimated(share, "the shares of level 1 do not add up to one".into())
            }
            value => value,
        }
    }

    /// Evaluates this table's formula for the metric, from events that all count in the same modes.
    fn value_alone(&self, metric: &'a Metric) -> Value {
        let metric = match self.table.metrics.element_offset(metric) {
            Some(_) => metric,
            None => self.table.metric_in(metric.scope, &metric.name).unwrap_or(metric),
        };
        if self.lacks_pmu && metric.origin.is_none() && metric.absent.is_none() {
            return Value::Absent("this machine has no hardware counters".into());
        }
        let mut missing = None;
        for &modes in &self.modes {
            match self.in_modes(metric, modes) {
                Ok(value) => return value,
                Err(lack) => missing = missing.or(Some(lack)),
            }
        }
        if let Some(reason) = &metric.absent {
            return Value::Absent(reason.clone().into());
        }
        Value::Absent(match missing {
            Some(Missing::Event(id)) if self.dead.contains(&id) => {
                format!("{} did not count: {}", self.table.name(id), filtered::REASON).into()
            }
            Some(Missing::Event(id)) => format!("{} was not counted", self.table.name(id)).into(),
            Some(Missing::Constant(name)) => format!("{name} is not known for this host").into(),
            Some(Missing::NotMeasured(reason)) => reason.to_owned().into(),
            None => "nothing was counted".into(),
        })
    }

    /// Whether the metric grows with the counts of a core's PMU, like a rate and unlike a ratio.
    pub fn is_amount(&self, metric: &Metric) -> bool {
        let with = |factor: f64| {
            let event = |id| {
                let count = self.series.iter().find(|count| count.event == id)?;
                Some(if count.of_core { count.value * factor } else { count.value })
            };
            let constant = |name: &str| self.table.constant(name, self.host).or(Some(self.seconds));
            let formula = &self.table.metric(&metric.name)?.formula;
            Some(formula.evaluate(Inputs { constant: &constant, event: &event }).ok()?.value)
        };
        !metric.share && with(1.0).zip(with(2.0)).is_some_and(|(a, b)| (a - b).abs() > 0.0)
    }

    /// Whether the metric is built in, and needs the counts of a core's PMU.
    pub fn uses_core(&self, metric: &Metric) -> bool {
        let event = |id| self.series.iter().any(|c| c.event == id && !c.of_core).then_some(1.0);
        let inputs = Inputs { constant: &|_| Some(1.0), event: &event };
        let known = self.table.metrics.iter().find(|known| known.name == metric.name);
        metric.origin.is_none()
            && known.is_some_and(|known| known.formula.evaluate(inputs).is_err())
    }

    fn in_modes(&self, metric: &'a Metric, modes: Modes) -> Result<Value, Missing<'a>> {
        let counts = || self.series.iter().filter(|count| count.modes == modes);
        let best = |event| counts().find(|c| c.event == event && c.kind == SeriesKind::Counter);
        let within = |group, event| counts().find(|c| c.event == event && c.group == group);
        let constant = |name: &str| match name {
            "seconds" => Some(self.seconds),
            _ => self.table.constant(name, self.host),
        };
        let evaluate = |event: &dyn Fn(EventId) -> Option<f64>| {
            metric.formula.evaluate(Inputs { constant: &constant, event })
        };

        let scaled = evaluate(&|event| best(event).map(|count| count.value))?;
        let coverages = scaled.events.iter().filter_map(|event| best(*event)).map(|c| c.coverage);
        let coverage = coverages.fold(1.0, f64::min);
        if coverage == 0.0 {
            return Ok(Value::Absent("its events had no turn on the counters".into()));
        }
        if scaled.events.iter().any(|event| self.too_low.contains(event)) {
            return Ok(unreaped::metric(&self.judge(metric, &scaled, false)));
        }
        let holds_all = |count: &&Count| {
            Some(&count.event) == scaled.events.first()
                && count.coverage > 0.0
                && scaled.events.iter().all(|event| within(count.group, *event).is_some())
        };
        if let Some(&Count { group, .. }) = counts().find(holds_all).filter(|_| scaled.is_ratio) {
            let exact = evaluate(&|event| within(group, event).map(|count| count.value))?;
            return Ok(self.judge(metric, &exact, false));
        }
        let was_scaled = metric.absent.is_none() && self.host.constants.contains_key(MULTIPLEXED);
        Ok(self.judge(metric, &scaled, coverage < 1.0 || was_scaled))
    }

    fn judge(&self, metric: &Metric, outcome: &Outcome, scaled: bool) -> Value {
        if !outcome.value.is_finite() {
            return Value::Absent("too little was counted".into());
        }
        let value = if metric.share { outcome.value.clamp(0.0, 1.0) } else { outcome.value };
        // In a rehearsal all events count alike, which gives impossible shares. Withholding those
        // would hide the metrics that are being rehearsed.
        if self.host.constants.contains_key(REHEARSAL) {
            return Value::Estimated(value, "a rehearsal's counts are not real".into());
        }
        if (value - outcome.value).abs() > SHARE_TOLERANCE {
            return Value::Absent("the counts gave an impossible share".into());
        }
        match outcome.estimate {
            Some(reason) => Value::Estimated(value, reason.to_owned().into()),
            None if scaled => {
                Value::Estimated(value, "its events took turns on the counters".into())
            }
            None => Value::Measured(value),
        }
    }
}

/// One series that a formula may name.
struct Count {
    event: EventId,
    modes: Modes,
    kind: SeriesKind,
    group: usize,
    of_core: bool,
    coverage: f64,
    /// The count scaled to the whole span, or NaN if its group never ran.
    value: f64,
}

/// The modifiers that decide what is counted, as bits: those of `cycles:u` and `cycles:k`, for
/// example. Others, such as `p` and `D`, decide how.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Modes(u8);

/// The modifiers in the order of their bits. Lower bits are tried first: user before kernel.
const LETTERS: &str = "uHGIkh";
const USER: u8 = 1;
const KERNEL: u8 = 1 << 4;
const HYPERVISOR: u8 = 1 << 5;

impl Modes {
    const ALL: Self = Self(0);

    fn of(modifiers: &str) -> Self {
        let bits = modifiers.chars().filter_map(|letter| LETTERS.find(letter));
        Self(bits.fold(0, |all, bit| all | 1 << bit)).merged()
    }

    /// User and kernel mode together are all that a program runs in.
    fn merged(self) -> Self {
        let is_whole = self.0 & (USER | KERNEL) == USER | KERNEL;
        if is_whole { Self(self.0 & !(USER | KERNEL | HYPERVISOR)) } else { self }
    }
}

/// Adds the whole count of each event that was counted in user and kernel mode apart.
fn add_user_and_kernel_sums(counts: &mut Vec<Count>) {
    let mut sums = Vec::new();
    for user in counts.iter().filter(|count| count.modes.0 & USER != 0) {
        let other = Modes(user.modes.0 & !USER | KERNEL);
        let modes = Modes(user.modes.0 | KERNEL).merged();
        let alike = |modes| {
            counts.iter().filter(move |count| {
                (count.event, count.kind, count.modes) == (user.event, user.kind, modes)
            })
        };
        let kernel = alike(other).min_by_key(|count| count.group != user.group);
        if let Some(kernel) = kernel.filter(|_| alike(modes).next().is_none()) {
            let (value, coverage) = (user.value + kernel.value, user.coverage.min(kernel.coverage));
            // A sum over two groups belongs to neither, so no ratio treats it as exact.
            let group =
                if kernel.group == user.group { user.group } else { usize::MAX - sums.len() };
            sums.push(Count { modes, group, coverage, value, ..*user });
        }
    }
    counts.extend(sums);
}
