//! Aligned working memory, which each thread keeps between calls: fresh pages cost more to touch
//! than the arithmetic done in them.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::{Error, Result};

const KEPT_BYTES: usize = 96 << 20;
const KEPT_MAPS: usize = 12;
const HUGE_PAGE: usize = 2 << 20;

thread_local! {
    /// Least recently used first.
    static IDLE: RefCell<Vec<MmapMut>> = const { RefCell::new(Vec::new()) };
}

/// A page-aligned slice. It starts with whatever its last user left in it.
pub struct Scratch<T> {
    /// `None` only while being dropped.
    map: Option<MmapMut>,
    bytes: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let page = if bytes >= HUGE_PAGE / 2 { HUGE_PAGE } else { 4096 };
        let size = bytes.max(1).checked_next_multiple_of(page).ok_or(Error::Memory { bytes })?;
        let map = match reuse(size) {
            Some(map) => map,
            None => allocate(size)?,
        };
        Ok(Self { map: Some(map), bytes, element: PhantomData })
    }
}

fn reuse(size: usize) -> Option<MmapMut> {
    IDLE.with_borrow_mut(|idle| {
        let fits = |map: &MmapMut| map.len() >= size && map.len() / 2 <= size;
        idle.iter().rposition(fits).map(|index| idle.remove(index))
    })
}

fn allocate(bytes: usize) -> Result<MmapMut> {
    let map = MmapMut::map_anon(bytes).map_err(|_| Error::Memory { bytes })?;
    // Only a hint: without huge pages the same work is a little slower.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        let Some(map) = self.map.take().filter(|map| map.len() <= KEPT_BYTES) else { return };
        // A thread that is ending has no list left, and the map is simply freed.
        let _ = IDLE.try_with(|idle| {
            let mut idle = idle.borrow_mut();
            idle.push(map);
            while idle.len() > KEPT_MAPS
                || idle.iter().map(|map| map.len()).sum::<usize>() > KEPT_BYTES
            {
                idle.remove(0);
            }
        });
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.map.as_ref().map_or(&[], |map| bytemuck::cast_slice(&map[..self.bytes]))
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.map.as_mut().map_or(&mut [], |map| bytemuck::cast_slice_mut(&mut map[..self.bytes]))
    }
}
