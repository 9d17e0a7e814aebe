//! A map that forgets what was used longest ago, to stay within a number of bytes.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

/// Charged for each entry, so that empty ones are bounded too.
const OVERHEAD: u64 = 512;

pub struct Lru<K, V> {
    /// With each value's weight and time of use.
    entries: HashMap<K, (V, u64, u64)>,
    by_use: BTreeMap<u64, K>,
    clock: u64,
    room: u64,
    limit: u64,
}

impl<K: Clone + Eq + Hash, V> Lru<K, V> {
    pub fn new(limit: u64) -> Self {
        Self { entries: HashMap::new(), by_use: BTreeMap::new(), clock: 0, room: limit, limit }
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let (value, _, used) = self.entries.get_mut(key)?;
        let key = self.by_use.remove(used)?;
        self.clock += 1;
        *used = self.clock;
        self.by_use.insert(self.clock, key);
        Some(value)
    }

    /// Returns whether it fits at all.
    pub fn insert(&mut self, key: K, value: V, bytes: u64) -> bool {
        self.remove(&key);
        let weight = bytes + OVERHEAD;
        if weight > self.limit {
            return false;
        }
        while self.room < weight
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.remove(&oldest);
        }
        self.clock += 1;
        self.room -= weight;
        self.by_use.insert(self.clock, key.clone());
        self.entries.insert(key, (value, weight, self.clock));
        true
    }

    pub fn remove(&mut self, key: &K) {
        if let Some((_, weight, used)) = self.entries.remove(key) {
            self.by_use.remove(&used);
            self.room += weight;
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_goes_first() {
        let mut lru = Lru::new(2 * (OVERHEAD + 10));
        assert!(lru.insert('a', 1, 10) && lru.insert('b', 2, 10));
        lru.get(&'a');
        assert!(lru.insert('c', 3, 10) && !lru.insert('d', 4, 5000));
        assert_eq!(['a', 'b', 'c'].map(|key| lru.get(&key).copied()), [Some(1), None, Some(3)]);
    }
}
