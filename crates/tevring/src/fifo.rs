//! A queue of small values. The loop's queues are drained in every round, and for that a slice with
//! a cursor takes a third of the instructions that a `VecDeque` does.

pub(crate) struct Fifo<T> {
    items: Vec<T>,
    /// The items before this have been taken.
    head: usize,
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { items: Vec::new(), head: 0 }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.items.len() - self.head
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The item that comes after this many others.
    #[inline(always)]
    pub(crate) fn get(&self, others: usize) -> Option<T> {
        self.items.get(self.head + others).copied()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        if self.items.len() == self.items.capacity() {
            self.make_room();
        }
        self.items.push(item);
    }

    #[cold]
    fn make_room(&mut self) {
        if self.head > self.len() {
            self.retain(|_| true);
        }
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.get(0)?;
        self.head += 1;
        if self.head == self.items.len() {
            self.items.clear();
            self.head = 0;
        }
        Some(item)
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(T) -> bool) {
        self.items.drain(..std::mem::take(&mut self.head));
        self.items.retain(|&item| is_wanted(item));
    }
}
