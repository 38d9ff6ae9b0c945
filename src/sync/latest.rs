//! A value that one service replaces and others read.

use std::sync::Arc;

use tokio::sync::watch;

pub(crate) struct Latest<T>(watch::Sender<Arc<T>>);

impl<T> Clone for Latest<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Latest<T> {
    pub fn new(value: T) -> Self {
        Self(watch::Sender::new(Arc::new(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<T>> {
        self.0.subscribe()
    }

    /// Returns the value that it replaced.
    pub(super) fn replace(&self, value: T) -> Arc<T> {
        self.0.send_replace(Arc::new(value))
    }
}
