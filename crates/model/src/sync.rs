//! The standard locks, without poisoning and with guards that a wait borrows.
//!
//! `parking_lot` has this form, but it lists waiting threads in one table for the whole process.
//! A forked child inherits entries for threads that it does not have, and then hangs.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        self, PoisonError, TryLockError,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` only during a wait.
    held: Option<sync::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { mutex: self, held: Some(held) }
    }

    /// `None` if another thread has it.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { mutex: self, held: Some(held) })
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> MutexGuard<'_, T> {
    /// Does `work` without the lock.
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.held = None;
        let result = work();
        *guard = guard.mutex.lock();
        result
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_deref().unwrap_or_else(|| unreachable!())
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_deref_mut().unwrap_or_else(|| unreachable!())
    }
}

#[derive(Default)]
pub struct Condvar {
    inner: sync::Condvar,
    /// Spares a call to the system while nobody waits.
    waiting: AtomicUsize,
}

impl Condvar {
    pub const fn new() -> Self {
        Self { inner: sync::Condvar::new(), waiting: AtomicUsize::new(0) }
    }

    /// Wakes every waiter. Call it after the change that they wait for.
    pub fn notify(&self) {
        if self.waiting.load(SeqCst) > 0 {
            self.inner.notify_all();
        }
    }

    /// It may return early.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, limit: Duration) {
        self.waiting.fetch_add(1, SeqCst);
        let wait =
            |held| self.inner.wait_timeout(held, limit).unwrap_or_else(PoisonError::into_inner).0;
        guard.held = guard.held.take().map(wait);
        self.waiting.fetch_sub(1, SeqCst);
    }

    /// Returns whether `done` came true within `limit`, which may be [`Duration::MAX`].
    pub fn wait_until<T>(
        &self,
        guard: &mut MutexGuard<T>,
        limit: Duration,
        done: impl Fn(&T) -> bool,
    ) -> bool {
        let begun = Instant::now();
        while !done(guard) {
            let Some(left) = limit.checked_sub(begun.elapsed()) else { return false };
            self.wait_for(guard, left.min(Duration::from_secs(3600)));
        }
        true
    }
}
