//! The `show` keys of a metric's declaration, which say how each output presents the metric.
//! `docs/metrics.md` describes them.

use serde::{Deserialize, Serialize};

use super::table::Scope;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Show {
    /// This and the next three fields are copied from the rest of the declaration.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub scope: Scope,
    #[serde(skip)]
    pub share: bool,
    #[serde(skip)]
    pub about: Option<String>,
    /// Only where the name does not end in the unit; see [`Self::unit`].
    #[serde(rename = "unit")]
    pub declared_unit: Option<Unit>,
    /// A few plain words for a name that is jargon, for comparisons and the Top-Down legend.
    pub words: Option<String>,
    /// The character of the metric's part of a bar, so that the bar reads without colour.
    pub glyph: String,
    /// The position in a line or chart. Metrics without one follow, in the order of declaration.
    pub place: Option<u32>,
    pub line: Option<LineItem>,
    pub page: PageItem,
    pub prometheus: Option<Prometheus>,
}

/// A metric on the HTML page.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageItem {
    /// The title of the chart.
    pub chart: Option<String>,
    label: Option<String>,
    /// The table's Top-Down bar uses this colour too.
    pub colour: Colour,
    /// The curve is switched off until the reader clicks on it.
    pub hidden: bool,
    /// The metric above this one in the Top-Down tree.
    pub parent: Option<String>,
    /// A column in the tables of tasks, parts and hosts.
    pub column: Option<Slot>,
    /// One of the figures beside the verdict.
    pub headline: Option<Slot>,
}

/// A metric as an item on a line of the table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineItem {
    /// The label at the start of the line.
    pub name: String,
    /// The item's words, with `#` for the number.
    pub text: String,
    /// A smaller value is not worth showing.
    #[serde(default)]
    pub min: f64,
    #[serde(default)]
    pub when: When,
}

/// Whether an item depends on the items before it on its line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Always,
    AfterOthers,
    InsteadOfOthers,
}

/// A position in a list on the HTML page, with a label if the metric's usual one does not suit.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    pub place: u32,
    pub label: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prometheus {
    /// Without the prefix, such as `trident_node_`, and without a counter's `_total`.
    pub name: String,
    /// Whether the series is the metric's latest value. Otherwise it is a counter, which
    /// integrates a rate over time and adds up any other metric.
    #[serde(default)]
    pub gauge: bool,
    /// Defaults to the metric's `about`.
    pub help: Option<String>,
}

/// The page has a shade and a texture for each colour, and the table a terminal colour.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Colour {
    Green,
    #[default]
    Blue,
    Orange,
    Purple,
    Sky,
    Red,
    Yellow,
    Grey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Number,
    Count,
    Percent,
    Seconds,
    Bytes,
    Joules,
    PerSecond,
    BytesPerSecond,
    FlopsPerSecond,
    Hertz,
    Watts,
}

impl Unit {
    /// The unit in which a metric's name ends.
    pub fn of_name(name: &str) -> Self {
        const ENDINGS: [(&str, Unit); 7] = [
            ("bytes_per_second", Unit::BytesPerSecond),
            ("_per_second", Unit::PerSecond),
            ("_seconds", Unit::Seconds),
            ("_bytes", Unit::Bytes),
            ("_hertz", Unit::Hertz),
            ("_watts", Unit::Watts),
            ("_joules", Unit::Joules),
        ];
        let found = ENDINGS.into_iter().find(|(ending, _)| name.ends_with(ending));
        found.map_or(Self::Number, |(_, unit)| unit)
    }

    /// Whether the unit is an amount per second.
    pub fn is_rate(self) -> bool {
        use Unit::{BytesPerSecond, FlopsPerSecond, Hertz, PerSecond, Watts};
        matches!(self, PerSecond | BytesPerSecond | FlopsPerSecond | Hertz | Watts)
    }
}

impl Show {
    pub fn unit(&self) -> Unit {
        let share = self.share.then_some(Unit::Percent);
        self.declared_unit.or(share).unwrap_or_else(|| Unit::of_name(&self.name))
    }

    pub fn label(&self) -> &str {
        self.page.label.as_ref().unwrap_or(&self.name)
    }
}
