//! Reusable storage whose keys never come to mean something else.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// Names one value for good: a later occupant of the same slot has another serial number.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Key {
    index: u32,
    serial: NonZeroU64,
}

impl Key {
    pub(crate) fn index(self) -> u32 {
        self.index
    }

    /// The key in the 64 bits that the kernel carries for us.
    pub(crate) fn to_tag(self) -> u64 {
        self.serial.get() << 32 | u64::from(self.index)
    }
}

/// A slab with generations. An empty one owns no memory.
pub(crate) struct Arena<T> {
    slots: Slab<(NonZeroU64, T)>,
    next_serial: NonZeroU64,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), next_serial: NonZeroU64::MIN }
    }
}

impl<T> Arena<T> {
    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        // Doubling could leave each idle connection paying for a second slot in every arena.
        if self.slots.len() == self.slots.capacity() {
            self.slots.reserve_exact(self.slots.len() / 8 + 4);
        }
        let serial = self.next_serial;
        self.next_serial = serial.saturating_add(1);
        Key { index: self.slots.insert((serial, value)) as u32, serial }
    }

    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let (serial, value) = self.slots.get(key.index as usize)?;
        (*serial == key.serial).then_some(value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (serial, value) = self.slots.get_mut(key.index as usize)?;
        (*serial == key.serial).then_some(value)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        Some(self.slots.remove(key.index as usize).1)
    }

    /// The key of whatever occupies `index` now.
    #[inline]
    pub(crate) fn key_at(&self, index: u32) -> Option<Key> {
        let &(serial, _) = self.slots.get(index as usize)?;
        Some(Key { index, serial })
    }

    /// Undoes [`Key::to_tag`], if the value is still there.
    #[inline]
    pub(crate) fn key_of_tag(&self, tag: u64) -> Option<Key> {
        self.key_at(tag as u32).filter(|key| key.to_tag() == tag)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.slots
            .iter()
            .map(|(index, (serial, value))| (Key { index: index as u32, serial: *serial }, value))
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.iter().map(|(key, _)| key).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Empties the arena. Old keys stay dead.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.slots).into_iter().map(|(_, (_, value))| value)
    }
}

/// For slots that the caller knows to be occupied.
impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        &self.slots[index as usize].1
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        &mut self.slots[index as usize].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_does_not_reach_the_next_occupant() {
        let mut arena = Arena::default();
        let old = arena.insert("old");
        assert_eq!(arena.take_all().collect::<Vec<_>>(), ["old"]);
        let new = arena.insert("new");
        assert_eq!(old.index(), new.index());
        assert_eq!(arena.remove(old), None);
        assert_eq!(arena.key_of_tag(old.to_tag()), None);
        assert_eq!(arena.key_of_tag(new.to_tag()), Some(new));
    }
}
