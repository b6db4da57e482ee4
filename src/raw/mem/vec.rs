//! Vectors whose size the host decides. Unlike `Vec::try_reserve`, these never draw on the reserve.

use std::alloc::Layout;

use super::{budget, heap};
use crate::error::Result;

/// An empty vector with room for `count` elements, or `None` if the system refuses.
fn allocate<T>(count: usize) -> Option<Vec<T>> {
    let layout = Layout::array::<T>(count).ok()?;
    if layout.size() == 0 {
        return Some(Vec::new());
    }
    let block = heap::try_allocate(layout)?;
    // SAFETY: the global allocator frees the block, whose layout is that of `count` elements.
    Some(unsafe { Vec::from_raw_parts(block.cast().as_ptr(), 0, count) })
}

/// `Vec::with_capacity` for new work, so within the limit. `parameter` is the one that gave the count.
pub fn try_with_capacity<T>(count: usize, parameter: &str) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    let allowed = bytes == 0 || budget::has_room(bytes);
    allowed.then(|| allocate(count)).flatten().ok_or_else(|| budget::cannot_allocate(bytes, parameter))
}

/// `Vec::reserve`, which returns false if the system refuses. It ignores the limit, so that a dump can still
/// show why the limit was reached.
#[must_use]
pub fn try_reserve<T>(list: &mut Vec<T>, additional: usize) -> bool {
    if list.capacity() - list.len() >= additional {
        return true;
    }
    let capacity = list.len().saturating_add(additional).max(list.capacity().saturating_mul(2));
    reallocate(list, capacity)
}

/// Leaves room for twice the elements, if the list has far more. With no memory to move to, it stays.
pub(super) fn shrink_if_sparse<T>(list: &mut Vec<T>) {
    if list.len() <= list.capacity() / 4 {
        reallocate(list, 2 * list.len());
    }
}

fn reallocate<T>(list: &mut Vec<T>, capacity: usize) -> bool {
    let Some(mut moved) = allocate(capacity) else { return false };
    moved.append(list);
    *list = moved;
    true
}
