//! Whether a job's peak memory is known well enough to be given as one number.

use super::{Figures, Metrics};
use crate::model::Value;

/// Bounds are shown if one of them is further than this share from the peak…
const TOLERANCE: f64 = 0.1;
/// …and further than this many bytes, since nobody sizes a request more finely.
const NEGLIGIBLE_BYTES: f64 = 4e6;

fn range(metrics: &Metrics) -> Option<[f64; 2]> {
    let number = |name: &str| metrics.get(name)?.number();
    let (least, most) = (number("memory_peak_min_bytes")?, number("memory_peak_max_bytes")?);
    let peak = number("memory_peak_bytes")?;
    let doubt = (peak - least).max(most - peak);
    (doubt > NEGLIGIBLE_BYTES.max(TOLERANCE * peak)).then_some([least, most])
}

/// Marks the peak as an estimate if its bounds are far apart.
pub fn mark_uncertain_peak(mut metrics: Metrics) -> Metrics {
    for name in range(&metrics).map(|_| ["memory_peak_bytes", "memory_peak_share"]).iter().flatten()
    {
        if let Some(value) = metrics.get_mut(*name)
            && let Value::Measured(number) = *value
        {
            *value = Value::Estimated(number, "the peak is only known to lie in a range".into());
        }
    }
    metrics
}

impl Figures<'_> {
    /// The bounds of the peak memory in bytes, if they are far apart.
    pub fn memory_peak_range(&self) -> Option<[f64; 2]> {
        range(&self.metrics)
    }
}
