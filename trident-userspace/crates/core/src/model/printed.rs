//! The series of a metric that an imported tool printed without its counts.
//!
//! Shares and rates cannot be summed, so each is stored as two series that can: its value times a
//! weight, and the weight. Over any stretch of time their quotient is the weighted mean. Both are
//! [references](super::SeriesKind::Reference), which keeps them out of the totals.

/// The `pmu` of such a group is this prefix followed by the tool's name.
pub const PMU: &str = "printed-by-";

/// Comes before the metric's name, as in `printed/retiring` or `printed/cpu_atom/retiring`.
pub const PREFIX: &str = "printed/";
/// Ends the name of the second series, which follows the first in their group.
pub const WEIGHT: &str = "/weight";

/// The unit of the weight of a ratio, if cycles were counted. Any other weight is in seconds.
pub const GIGACYCLES: &str = "gigacycles";
