//! A vector with an item for each driver, or each bucket.

use std::alloc::System;

/// It lives with the system's allocator, which moves a large block's pages instead of copying them.
/// So growing one is no pause, and leaves nothing resident behind.
pub type Column<T> = Vec<T, System>;

pub fn column<T>() -> Column<T> {
    Vec::new_in(System)
}

/// Gives back the memory of a column that has lost most of its items.
pub fn shrink<T>(items: &mut Column<T>) {
    if items.capacity() / 2 > items.len() {
        items.shrink_to(items.len() + items.len() / 8);
    }
}
