//! One value of a row.

use jiff::Timestamp;
use rusqlite::ToSql;
use rusqlite::types::{ToSqlOutput, ValueRef};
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

    /// A stored value in its event's unit. It uses SQLite's arithmetic, to match the file's views.
    pub(super) fn amount(value: i64, series: &Series) -> Self {
        #[expect(clippy::cast_possible_truncation, reason = "it is whole and in range")]
        let whole = (series.scale.fract() == 0.0 && series.scale.abs() < i64::MAX as f64)
            .then_some(series.scale as i64);
        let exact = whole.and_then(|scale| value.checked_mul(scale));
        exact.map_or(Self::Real(value as f64 * series.scale), Self::Integer)
    }
}

macro_rules! from_numbers {
    ($($type:ty => $variant:ident),+) => {$(
        impl From<$type> for Cell<'_> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

from_numbers!(i64 => Integer, u32 => Integer, bool => Integer, f64 => Real);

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
