//! The orders in which a loop is likely to go through a list of names.

use std::collections::HashMap;

/// Names with their numbers in order (s2 before s10), sorted as text, and as they are listed.
pub struct Order {
    names: [Vec<String>; 3],
    places: HashMap<String, [usize; 3]>,
}

impl Order {
    pub fn new(listed: Vec<String>) -> Self {
        let (mut natural, mut sorted) = (listed.clone(), listed.clone());
        natural.sort_by_cached_key(|name| {
            let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let key = |part: &[u8]| (part[0].is_ascii_digit().then_some(part.len()), part.to_vec());
            parts.map(key).collect::<Vec<_>>()
        });
        sorted.sort_unstable();
        let names = [natural, sorted, listed];
        let mut places = HashMap::<_, [usize; 3]>::new();
        for (order, names) in names.iter().enumerate() {
            for (place, name) in names.iter().enumerate() {
                places.entry(name.clone()).or_default()[order] = place;
            }
        }
        Self { names, places }
    }

    /// How far apart two names are in the order that has them closest, and the name as far on.
    pub fn stride(&self, before: &str, last: &str) -> Option<(usize, Option<&str>)> {
        let (a, b) = (self.places.get(before)?, self.places.get(last)?);
        let (apart, order) =
            (0..a.len()).map(|order| (a[order].abs_diff(b[order]), order)).min()?;
        let next = (2 * b[order]).checked_sub(a[order]).and_then(|n| self.names[order].get(n));
        Some((apart, next.map(String::as_str)))
    }

    /// A name's place in the list that was given.
    pub fn place(&self, name: &str) -> Option<usize> {
        self.places.get(name).map(|&[.., listed]| listed)
    }
}
