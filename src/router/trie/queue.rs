//! A list that can take an item or not without a branch.

/// A processor cannot predict whether a label will match, and a wrong guess costs more than
/// writing an item that is then forgotten.
pub(super) struct Queue<T> {
    items: Vec<T>,
    len: usize,
}

impl<T: Copy + Default> Queue<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { items: vec![T::default(); capacity], len: 0 }
    }

    #[inline(always)]
    pub(super) fn push_if(&mut self, is_wanted: bool, item: T) {
        let len = self.len;
        if len >= self.items.len() {
            self.grow();
        }
        self.items[len] = item;
        self.len = len + usize::from(is_wanted);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, item: T) {
        self.push_if(true, item);
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> T {
        self.items[index]
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn as_slice(&self) -> &[T] {
        &self.items[..self.len]
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [T] {
        &mut self.items[..self.len]
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    #[cold]
    fn grow(&mut self) {
        self.items.resize(2 * self.len + 1, T::default());
    }
}
