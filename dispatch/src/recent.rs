//! A map of bounded size that forgets what was written longest ago.

use std::hash::Hash;

use hashbrown::HashMap;

/// Two generations: when the young one is full it becomes the old one, and the old one is dropped.
/// What is forgotten therefore depends on the order of writes, and never on a hash.
#[derive(Debug)]
pub struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    young_weight: usize,
    weight_max: usize,
}

impl<K: Eq + Hash, V> Recent<K, V> {
    pub fn new(weight_max: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), young_weight: 0, weight_max }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// `weight` is the entry's size, in the units of `weight_max`.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        if self.young_weight + weight > self.weight_max / 2 {
            self.old = std::mem::take(&mut self.young);
            self.young_weight = 0;
        }
        let replaced = self.young.insert(key, value);
        // An entry of weight 1 cannot have grown, so busy keys do not push out quiet ones.
        if replaced.is_none() || weight > 1 {
            self.young_weight += weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_stays_flat_and_the_newest_entries_stay() {
        let mut recent = Recent::new(100);
        for key in 0..10_000 {
            recent.insert(key, key, 1);
            assert!(recent.young.len() + recent.old.len() <= 100);
        }
        assert!((9950..10_000).all(|key| recent.get(&key) == Some(&key)));
        assert_eq!(recent.get(&0), None);
    }
}
