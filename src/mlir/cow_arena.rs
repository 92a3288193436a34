//! A copy-on-write arena. A clone stores only its changes, so the cost of an edit does not depend
//! on the size of the module.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// The index of an item in a [`CowArena`].
pub struct Id<T>(u32, PhantomData<fn() -> T>);

#[derive(Clone, Default)]
pub struct CowArena<T> {
    shared: Rc<Vec<T>>,
    /// The items that override those of `shared`, by index.
    modified: FxHashMap<u32, T>,
    /// The items that follow those of `shared`.
    appended: Vec<T>,
}

impl<T: Clone> CowArena<T> {
    pub fn allocate(&mut self, item: T) -> Id<T> {
        let index = self.shared.len() + self.appended.len();
        self.appended.push(item);
        Id(index as u32, PhantomData)
    }

    /// Replaces the item `id` without cloning its previous value.
    pub fn replace(&mut self, id: Id<T>, item: T) {
        match (id.0 as usize).checked_sub(self.shared.len()) {
            Some(index) => self.appended[index] = item,
            None => {
                self.modified.insert(id.0, item);
            }
        }
    }

    /// Shares the items with all later clones. Call it once, after filling a new arena.
    pub(super) fn freeze(&mut self) {
        self.shared = std::mem::take(&mut self.appended).into();
    }
}

impl<T> Index<Id<T>> for CowArena<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        match self.shared.get(id.0 as usize) {
            Some(shared) => self.modified.get(&id.0).unwrap_or(shared),
            None => &self.appended[id.0 as usize - self.shared.len()],
        }
    }
}

impl<T: Clone> IndexMut<Id<T>> for CowArena<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        match self.shared.get(id.0 as usize) {
            Some(shared) => self.modified.entry(id.0).or_insert_with(|| shared.clone()),
            None => &mut self.appended[id.0 as usize - self.shared.len()],
        }
    }
}

// `derive` would require each of these traits of `T`.
impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> std::hash::Hash for Id<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(self.0);
    }
}
