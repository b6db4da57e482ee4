//! Maps with integer keys, whose memory follows their contents.

use std::hash::Hash;

use crate::raw::mem;

/// The standard hasher's seed comes from `getrandom`, a cancellation point.
pub type IntMap<K, V> = rustc_hash::FxHashMap<K, V>;

/// A map with no more room than this keeps it, so that bursts which recur allocate nothing. docs/memory.md has
/// the number of keys that follows from it.
const KEPT_ROOM: usize = 4096;
/// Too large for `fallibly` to wait for.
const LEAST_ROOM: usize = 32;

/// Leaves room for twice the `needed` entries, if the map has far more. With no memory to move to, it stays.
#[inline]
pub fn shrink_if_sparse<K: Hash + Eq, V>(map: &mut IntMap<K, V>, needed: usize) {
    let room = (2 * needed).max(LEAST_ROOM);
    if map.capacity() > KEPT_ROOM && map.capacity() / 4 > room {
        let mut smaller = IntMap::default();
        if mem::fallibly(|| smaller.try_reserve(room)) {
            for (key, value) in std::mem::replace(map, smaller) {
                map.insert(key, value);
            }
        }
    }
}
