//! One value of a row.

use jiff::Timestamp;
use rusqlite::{
    ToSql,
    types::{ToSqlOutput, ValueRef},
};
use trident_core::model::Series;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'a str),
}

impl Cell<'_> {
    pub(super) fn seconds(nanoseconds: u64) -> Self {
        Self::Real(nanoseconds as f64 / 1e9)
    }

    /// A stored value in its event's own unit, by SQLite's arithmetic as in a recording's views.
    pub(super) fn amount(value: i64, series: &Series) -> Self {
        #[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
        let whole = (series.scale.fract() == 0.0 && series.scale.abs() < i64::MAX as f64)
            .then_some(series.scale as i64);
        let exact = whole.and_then(|scale| value.checked_mul(scale));
        exact.map_or(Self::Real(value as f64 * series.scale), Self::Integer)
    }
}

impl From<i64> for Cell<'_> {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

impl From<u32> for Cell<'_> {
    fn from(value: u32) -> Self {
        Self::Integer(value.into())
    }
}

impl From<bool> for Cell<'_> {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}

impl From<f64> for Cell<'_> {
    fn from(value: f64) -> Self {
        Self::Real(value)
    }
}

impl From<Timestamp> for Cell<'_> {
    fn from(time: Timestamp) -> Self {
        Self::Real(time.as_millisecond() as f64 / 1000.0)
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Cell<'a> {
    fn from(text: &'a T) -> Self {
        Self::Text(text.as_ref())
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match *self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Real(number) => ValueRef::Real(number),
            Self::Text(text) => text.into(),
        }))
    }
}
