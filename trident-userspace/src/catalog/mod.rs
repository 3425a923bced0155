//! CPU tables: the events of each model, and the metrics derived from them.

/// The tables that a run may use.
pub struct Catalog;

impl Catalog {
    pub fn builtin() -> Self {
        Self
    }
}
