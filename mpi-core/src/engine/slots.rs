//! A table whose entries are known by small numbers, which are reused.
//!
//! Unlike `slab`'s, its `insert` and `discard` compile to writes in place. Moving an entry through
//! the stack took longer than the rest of posting a receive.

use std::ops::{Index, IndexMut};

pub(super) struct Slots<T> {
    entries: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slots<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: T) -> u32 {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        // The slot is empty, so there is nothing to drop.
        std::mem::forget(self.entries[id as usize].replace(entry));
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(None);
        self.entries.len() as u32 - 1
    }

    #[inline(always)]
    pub fn discard(&mut self, id: u32) {
        debug_assert!(self.entries[id as usize].is_some());
        self.entries[id as usize] = None;
        self.free.push(id);
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.entries.get_mut(id as usize)?.as_mut()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().flatten()
    }

    pub fn ids_where(&self, test: impl Fn(&T) -> bool) -> Vec<u32> {
        (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.as_ref().is_some_and(&test))
            .map(|(id, _)| id)
            .collect()
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        self.entries[id as usize].as_ref().expect("the slot is in use")
    }
}

impl<T> IndexMut<u32> for Slots<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.entries[id as usize].as_mut().expect("the slot is in use")
    }
}
