//! Derives metrics from raw counts.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::{
    catalog::Catalog,
    model::{Host, Total, Value},
};

/// Every metric of one scope, by name.
pub type Metrics = IndexMap<Arc<str>, Value>;

/// What a metric describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A job or a task.
    Job,
    Node,
}

/// The metrics of `scope` for an entity that counted `totals` in `seconds`.
pub fn derive(_: &Catalog, _: &Host, _: Scope, _: &[Total], _seconds: f64) -> Metrics {
    Metrics::new()
}
