//! Reusable storage whose keys never come to mean something else.

use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

use crate::sys::memory::{prefetch, prefetch_lines};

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

    /// Later keys have greater ones.
    pub(crate) fn serial(self) -> u64 {
        self.serial.get()
    }

    /// The key in the 64 bits that the kernel carries for us.
    pub(crate) fn to_tag(self) -> u64 {
        self.serial.get() << 32 | u64::from(self.index)
    }
}

struct Place<T> {
    /// The value's serial number, or the index of the next vacant place if there is no value.
    mark: u64,
    value: Option<T>,
}

/// A slab with generations. An empty one owns no memory.
///
/// Unlike the `slab` crate's, its values are built in place, which counts for the larger ones.
pub(crate) struct Arena<T> {
    places: Vec<Place<T>>,
    first_vacant: u32,
    /// From here on the places are vacant, and are taken in order whatever their marks say.
    frontier: u32,
    len: usize,
    next_serial: NonZeroU64,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            places: Vec::new(),
            first_vacant: 0,
            frontier: 0,
            len: 0,
            next_serial: NonZeroU64::MIN,
        }
    }
}

impl<T> Arena<T> {
    /// The key that the next value will get.
    #[inline(always)]
    pub(crate) fn next_key(&self) -> Key {
        Key { index: self.first_vacant, serial: self.next_serial }
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        self.insert_with(|| value).0
    }

    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce() -> T) -> (Key, &mut T) {
        let key = self.next_key();
        if key.index as usize == self.places.len() {
            self.grow();
        }
        let place = &mut self.places[key.index as usize];
        let next_vacant = std::mem::replace(&mut place.mark, key.serial.get()) as u32;
        if key.index == self.frontier {
            self.frontier += 1;
            self.first_vacant = self.frontier;
        } else {
            self.first_vacant = next_vacant;
        }
        self.next_serial = key.serial.saturating_add(1);
        self.len += 1;
        (key, place.value.get_or_insert_with(make))
    }

    #[inline(never)]
    fn grow(&mut self) {
        // Doubling could leave each idle connection paying for a second place in every arena.
        if self.places.len() == self.places.capacity() {
            self.places.reserve_exact(self.places.len() / 8 + 4);
        }
        self.places.push(Place { mark: 0, value: None });
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: Key) -> Option<&T> {
        let place = self.places.get(key.index as usize)?;
        place.value.as_ref().filter(|_| place.mark == key.serial.get())
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let place = self.places.get_mut(key.index as usize)?;
        place.value.as_mut().filter(|_| place.mark == key.serial.get())
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        self.remove_at(key.index)
    }

    #[inline(always)]
    pub(crate) fn remove_at(&mut self, index: u32) -> Option<T> {
        let place = self.places.get_mut(index as usize).filter(|place| place.value.is_some())?;
        place.mark = std::mem::replace(&mut self.first_vacant, index).into();
        self.len -= 1;
        if self.len == 0 {
            // Places in order are kinder to the cache than in the order in which they came back.
            (self.first_vacant, self.frontier) = (0, 0);
        }
        place.value.take()
    }

    /// Whatever occupies `index` now, and its key.
    #[inline(always)]
    pub(crate) fn entry_at(&mut self, index: u32) -> Option<(Key, &mut T)> {
        let Place { mark, value } = self.places.get_mut(index as usize)?;
        Some((Key { index, serial: NonZeroU64::new(*mark)? }, value.as_mut()?))
    }

    /// The key of whatever occupies `index` now.
    #[inline(always)]
    pub(crate) fn key_at(&self, index: u32) -> Option<Key> {
        let place = self.places.get(index as usize).filter(|place| place.value.is_some())?;
        Some(Key { index, serial: NonZeroU64::new(place.mark)? })
    }

    /// Asks for the memory at `index`, which is about to be needed.
    #[inline(always)]
    pub(crate) fn prefetch(&self, index: u32) {
        let place = self.places.as_ptr().wrapping_add(index as usize);
        prefetch_lines(place, size_of::<Place<T>>().div_ceil(64));
        // It need not begin where a line does.
        prefetch(place.wrapping_add(1).wrapping_byte_sub(1));
    }

    #[inline(always)]
    pub(crate) fn at(&self, index: u32) -> Option<&T> {
        self.places.get(index as usize)?.value.as_ref()
    }

    /// Undoes [`Key::to_tag`], if the value is still there.
    #[inline]
    pub(crate) fn key_of_tag(&self, tag: u64) -> Option<Key> {
        self.key_at(tag as u32).filter(|key| key.to_tag() == tag)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        (0..self.frontier).filter_map(|index| Some((self.key_at(index)?, &self[index])))
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.iter().map(|(key, _)| key).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Empties the arena. Old keys stay dead.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        (self.first_vacant, self.frontier, self.len) = (0, 0, 0);
        std::mem::take(&mut self.places).into_iter().filter_map(|place| place.value)
    }
}

/// For slots that the caller knows to be occupied.
impl<T> Index<u32> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.places[index as usize].value.as_ref().expect("the place is taken")
    }
}

impl<T> IndexMut<u32> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.places[index as usize].value.as_mut().expect("the place is taken")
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
