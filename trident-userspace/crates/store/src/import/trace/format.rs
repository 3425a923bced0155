//! A trace format, as its TOML file declares it. `docs/traces.md` describes it for users.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;
use trident_core::catalog::{ConfigError, Declaration};
use trident_core::model::sched;

use super::clock::{Clock, TimeFormat};
use super::units;

const MAX_SERIES: usize = 256;
/// The limit on `missing` and on the names of one column. Each word is compared with every cell.
const MAX_WORDS: usize = 64;

/// The indices of the cells in a row. The cells of the measures start at `MEASURES`.
pub const TIME: usize = 0;
pub const DATE: usize = 1;
pub const ENTITY: usize = 2;
pub const ELAPSED: usize = 3;
pub const MEASURES: usize = 4;

pub struct Format {
    pub name: String,
    /// A built-in format lists all that its tool may write, so a file need not have every column.
    pub is_builtin: bool,
    pub separator: Option<char>,
    /// The decimal mark.
    pub decimal: Option<char>,
    /// The names of the columns of a file that has no header.
    pub columns: Vec<String>,
    pub missing: Vec<String>,
    pub interval: Option<Duration>,
    pub clock: Clock,
    pub time: Vec<String>,
    /// The column of the date, if that is separate from the time.
    pub date: Vec<String>,
    /// The column of seconds since the cumulative counters were zero.
    pub elapsed: Vec<String>,
    /// `job`, `node` or a kind of device.
    pub kind: String,
    pub entity: Vec<String>,
    pub entity_name: Option<String>,
    pub measures: Vec<Measure>,
}

pub struct Measure {
    pub name: String,
    /// The value comes from the first of these columns that has one.
    pub columns: Vec<String>,
    /// For the CPU time, which has no column: the positions of the measures that it adds up.
    pub parts: Vec<usize>,
    pub unit: String,
    pub scale: f64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Mean,
    Peak,
    #[serde(skip)]
    PerInterval,
    #[serde(skip)]
    Cumulative {
        resets: bool,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    separator: Option<Spanned<String>>,
    decimal: Option<Spanned<String>>,
    #[serde(default)]
    cpu_time: Vec<Spanned<String>>,
    #[serde(default)]
    columns: Vec<String>,
    #[serde(default)]
    missing: Vec<String>,
    interval: Option<Spanned<String>>,
    time: Time,
    #[serde(default)]
    entity: Entity,
    #[serde(default)]
    counters: IndexMap<Spanned<String>, Counter>,
    #[serde(default)]
    gauges: IndexMap<Spanned<String>, Gauge>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Time {
    column: Names,
    format: Spanned<String>,
    zone: Option<Spanned<String>>,
    date: Option<Names>,
    elapsed: Option<Names>,
    step: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entity {
    kind: Option<String>,
    column: Option<Names>,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Counter {
    column: Option<Names>,
    unit: Option<String>,
    scale: Option<f64>,
    cumulative: Option<bool>,
    resets: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Gauge {
    column: Option<Names>,
    unit: Option<String>,
    scale: Option<f64>,
    #[serde(default)]
    total: Kind,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a column's name in quotes, or a list of names")]
enum Names {
    One(String),
    Any(Vec<String>),
}

impl Names {
    fn list(self) -> Vec<String> {
        match self {
            Self::One(name) => vec![name],
            Self::Any(names) => names,
        }
    }
}

impl Format {
    pub(super) fn parse(source: &Declaration) -> Result<Self, ConfigError> {
        let file: File =
            toml::from_str(&source.text).map_err(|error| source.config_error(&error))?;
        let wrong = |at: &Spanned<String>, why: &str| config_error(source, at, why);
        let decimal = |text: Spanned<String>| {
            let mark = text.get_ref().parse().ok().filter(|mark| ['.', ','].contains(mark));
            mark.ok_or_else(|| wrong(&text, "is not a point or a comma"))
        };
        let separator = |text: Spanned<String>| match text.get_ref().as_str() {
            "whitespace" => Ok(' '),
            "tab" | "\\t" => Ok('\t'),
            one => one.parse().map_err(|_| wrong(&text, "is not one character, tab or whitespace")),
        };
        let interval = |text: Spanned<String>| {
            let length = humantime::parse_duration(text.get_ref()).ok();
            let sound = Duration::from_millis(1)..=Duration::from_hours(24 * 365);
            let length = length.filter(|length| sound.contains(length));
            length.ok_or_else(|| wrong(&text, "is no interval, such as 500ms or 30s"))
        };
        let zone = |name: Spanned<String>| match name.get_ref().as_str() {
            "local" => Ok(TimeZone::system()),
            text => (jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text))
                .map_err(|_| wrong(&name, "is no time zone, such as UTC, +01:00 or Europe/Zurich")),
        };
        let time_format = TimeFormat::named(file.time.format.get_ref())
            .ok_or_else(|| wrong(&file.time.format, TimeFormat::CHOICES))?;

        let counters = file.counters.into_iter().map(|(name, entry)| {
            let kind = match entry.cumulative {
                Some(false) => Kind::PerInterval,
                _ => Kind::Cumulative { resets: entry.resets.unwrap_or(true) },
            };
            (name, entry.column, entry.unit, entry.scale, kind)
        });
        let gauges = (file.gauges.into_iter())
            .map(|(name, entry)| (name, entry.column, entry.unit, entry.scale, entry.total));
        let mut measures: Vec<Measure> = Vec::new();
        for (key, column, unit, scale, kind) in counters.chain(gauges) {
            let (name, scale) = (key.get_ref().clone(), scale.unwrap_or(1.0));
            if measures.len() == MAX_SERIES {
                return Err(wrong(&key, &format!("is past the limit of {MAX_SERIES} series")));
            } else if measures.iter().any(|earlier| earlier.name == name) {
                return Err(wrong(&key, "is both a counter and a gauge; rename one"));
            } else if !(scale.is_finite() && scale > 0.0) {
                return Err(wrong(&key, "needs a scale above 0"));
            }
            let columns = column.map_or_else(|| vec![name.clone()], Names::list);
            let unit = unit.unwrap_or_default();
            measures.push(Measure { name, columns, parts: Vec::new(), unit, scale, kind });
        }
        if measures.is_empty() {
            return Err(ConfigError(format!("{} declares no [counters] or [gauges]", source.name)));
        }
        measures.extend(cpu_time(source, &file.cpu_time, &measures)?);
        let file_stem = Path::new(&source.name).file_stem().unwrap_or_default().to_string_lossy();
        let zone = file.time.zone.map_or_else(|| Ok(TimeZone::system()), zone)?;
        let step = file.time.step.map(interval);
        let format = Self {
            name: file.name.unwrap_or_else(|| file_stem.into_owned()),
            is_builtin: false,
            decimal: file.decimal.map(decimal).transpose()?,
            separator: file.separator.map(separator).transpose()?,
            columns: file.columns,
            missing: file.missing,
            interval: file.interval.map(interval).transpose()?,
            clock: Clock { time_format, zone, step: step.transpose()?, is_builtin: false },
            date: file.time.date.map(Names::list).unwrap_or_default(),
            time: file.time.column.list(),
            elapsed: file.time.elapsed.map(Names::list).unwrap_or_default(),
            kind: file.entity.kind.map_or_else(|| "job".to_owned(), |kind| kind.to_lowercase()),
            entity: file.entity.column.map(Names::list).unwrap_or_default(),
            entity_name: file.entity.name,
            measures,
        };
        let lists = [&format.missing, &format.time, &format.date, &format.elapsed, &format.entity];
        let columns = format.measures.iter().map(|measure| &measure.columns);
        if let Some(list) = columns.chain(lists).find(|list| list.len() > MAX_WORDS) {
            return Err(ConfigError(format!(
                "{}: the list that starts with {:?} is past the limit of {MAX_WORDS} words",
                source.name, list[0]
            )));
        }
        Ok(format)
    }
}

fn config_error(source: &Declaration, at: &Spanned<String>, why: &str) -> ConfigError {
    ConfigError(format!("{}: {:?} {why}", source.origin(Some(at.span())), at.get_ref()))
}

/// The measure that adds up the counters in `names`. Time moves from one counter to another, as
/// when a parent reaps its child, so the sum is tracked as a counter of its own.
fn cpu_time(
    source: &Declaration,
    names: &[Spanned<String>],
    measures: &[Measure],
) -> Result<Option<Measure>, ConfigError> {
    let mut parts: Vec<usize> = Vec::new();
    for name in names {
        let fits = |&at: &usize| {
            let Measure { kind, unit, .. } = &measures[at];
            !matches!(kind, Kind::Mean | Kind::Peak)
                && units::base(unit).0 == "seconds"
                && parts.iter().all(|other| *other != at && measures[*other].kind == *kind)
        };
        let at = measures.iter().position(|measure| measure.name == *name.get_ref()).filter(fits);
        let why = "is not another counter of the same kind with a unit of time";
        parts.push(at.ok_or_else(|| config_error(source, name, why))?);
    }
    Ok(parts.first().copied().map(|first| Measure {
        name: sched::CPU_TIME.to_owned(),
        columns: Vec::new(),
        parts,
        unit: "nanoseconds".to_owned(),
        scale: 1.0,
        kind: measures[first].kind,
    }))
}
