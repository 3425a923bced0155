//! A map from address ranges to values, in which a new range replaces whatever it overlaps.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps the start of each range to its end and its value. No ranges overlap.
#[derive(Clone)]
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    pub fn insert(&mut self, Range { start, end }: Range<u64>, value: T) {
        if start >= end {
            return;
        }
        while let Some((&first, old)) = self.0.range_mut(..end).next_back()
            && old.0 > start
        {
            let tail = (old.0 > end).then(|| old.clone());
            old.0 = start;
            if first >= start {
                self.0.remove(&first);
            }
            self.0.extend(tail.map(|tail| (end, tail)));
        }
        self.0.insert(start, (end, value));
    }

    pub fn overlay(&mut self, other: Self) {
        for (start, (end, value)) in other.0 {
            self.insert(start..end, value);
        }
    }

    pub fn get(&self, address: u64) -> Option<&T> {
        let (end, value) = self.0.range(..=address).next_back()?.1;
        (address < *end).then_some(value)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> {
        self.0.values().map(|(_, value)| value)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|_, (_, value)| keep(value));
    }
}
