//! The keys of groups and places, which all the runs in a file share.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use trident_core::model::{Group, Place, Reading};

#[derive(Clone, Default)]
pub struct Keys {
    groups: Vec<(Arc<Group>, i64)>,
    places: HashMap<Place, i64>,
}

impl Keys {
    pub fn group(&mut self, database: &Connection, group: &Arc<Group>) -> Result<i64> {
        let known = || self.groups.iter();
        let same = known().find(|(known, _)| Arc::ptr_eq(known, group));
        if let Some((_, key)) = same.or_else(|| known().find(|(known, _)| known == group)) {
            return Ok(*key);
        }
        let definition = serde_json::to_string(group)?;
        let mut find =
            database.prepare_cached("SELECT group_key FROM stored_groups WHERE definition = ?")?;
        let key = match find.query_row([&definition], |row| row.get(0)).optional()? {
            Some(key) => key,
            None => store_group(database, group, &definition)?,
        };
        self.groups.push((group.clone(), key));
        Ok(key)
    }

    /// A total as it is stored: its group's key, its span, the time not counted, and its values.
    pub fn cells(&mut self, database: &Connection, reading: &Reading) -> Result<Vec<i64>> {
        let head = [
            self.group(database, &reading.group)?,
            reading.span_ns.cast_signed(),
            reading.span_ns.wrapping_sub(reading.counted_ns).cast_signed(),
        ];
        Ok([&head[..], &reading.values].concat())
    }

    /// Adds `readings` to a JSON list of [totals](Self::cells).
    pub fn add_counts(
        &mut self,
        database: &Connection,
        before: &str,
        readings: &[Reading],
    ) -> Result<String> {
        let mut counts: Vec<Vec<i64>> = serde_json::from_str(before)?;
        for reading in readings {
            let cells = self.cells(database, reading)?;
            match counts.iter_mut().find(|sums| sums.first() == cells.first()) {
                Some(sums) => (sums.iter_mut().zip(cells).skip(1))
                    .for_each(|(sum, cell)| *sum = sum.saturating_add(cell)),
                None => counts.push(cells),
            }
        }
        Ok(serde_json::to_string(&counts)?)
    }

    pub fn place(&mut self, database: &Connection, place: &Place) -> Result<i64> {
        if let Some(key) = self.places.get(place) {
            return Ok(*key);
        }
        let key = database
            .prepare_cached("INSERT INTO stored_places VALUES (NULL, ?, ?) ON CONFLICT DO UPDATE SET place = place RETURNING place_id")?
            .query_row([place.to_string(), serde_json::to_string(place)?], |row| row.get(0))?;
        self.places.insert(place.clone(), key);
        Ok(key)
    }
}

fn store_group(database: &Connection, group: &Group, definition: &str) -> Result<i64> {
    let key = database
        .prepare_cached("INSERT INTO stored_groups VALUES (NULL, ?, ?, ?)")?
        .insert(params![group.pmu, group.number, definition])?;
    let mut insert =
        database.prepare_cached("INSERT INTO stored_series VALUES (?, ?, ?, ?, ?, ?)")?;
    for (position, series) in group.series.iter().enumerate() {
        let kind = serde_json::to_value(series.kind)?;
        let event = series.to_string();
        insert.execute((key, position, event, kind.as_str(), series.scale, &series.unit))?;
    }
    Ok(key)
}
