//! A map that can be rolled back. The cost grows only with the number of keys that changed.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

pub struct UndoMap<K, V> {
    now: BTreeMap<K, V>,
    /// The value of each changed key before the transaction.
    before: BTreeMap<K, Option<V>>,
}

impl<K, V> Default for UndoMap<K, V> {
    fn default() -> Self {
        Self { now: BTreeMap::new(), before: BTreeMap::new() }
    }
}

impl<K: Copy + Ord, V: Clone> UndoMap<K, V> {
    pub fn get(&self, key: K) -> Option<&V> {
        self.now.get(&key)
    }

    pub fn keys(&self, range: impl RangeBounds<K>) -> Vec<K> {
        self.now.range(range).map(|(key, _)| *key).collect()
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        let value = self.now.get_mut(&key)?;
        self.before.entry(key).or_insert_with(|| Some(value.clone()));
        Some(value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let old = self.now.insert(key, value);
        self.before.entry(key).or_insert(old);
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.get_mut(key)?;
        self.now.remove(&key)
    }

    pub fn end_transaction(&mut self, committed: bool) {
        let before = std::mem::take(&mut self.before);
        for (key, old) in before.into_iter().filter(|_| !committed) {
            match old {
                Some(old) => self.now.insert(key, old),
                None => self.now.remove(&key),
            };
        }
    }
}
