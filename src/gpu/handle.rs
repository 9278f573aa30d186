//! Driver objects that can all be destroyed at exit, whoever still refers to them.
//!
//! wgpu destroys a device only with the last object made from it, and Python need not free its
//! arrays, least of all those of a daemon thread. So wgpu's objects are kept only in handles, and
//! copies of them live only while their thread is inside [`process::enter`](super::process::enter).

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::lock;

/// What destroys each live object, oldest first.
static LIVE: Mutex<BTreeMap<u64, Box<dyn FnOnce() + Send>>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Handle<T>(Arc<Entry<T>>);

struct Entry<T> {
    number: u64,
    object: Arc<Mutex<Option<T>>>,
}

impl<T: Clone + Send + 'static> Handle<T> {
    pub(super) fn new(object: T) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let object = Arc::new(Mutex::new(Some(object)));
        let shared = Arc::clone(&object);
        lock(&LIVE).insert(number, Box::new(move || *lock(&shared) = None));
        Self(Arc::new(Entry { number, object }))
    }

    /// Only inside `process::enter`, which the copy must not outlive.
    pub(super) fn get(&self) -> T {
        let object = lock(&self.0.object).clone();
        object.expect("no thread enters the driver after it is shut down")
    }
}

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        // Under its lock and while it is listed, so that `destroy_all` waits for the end of this.
        *lock(&self.object) = None;
        lock(&LIVE).remove(&self.number);
    }
}

/// Newest first: buffers and pipelines, then the queue, the device and the adapters.
pub fn destroy_all() {
    let live = std::mem::take(&mut *lock(&LIVE));
    live.into_values().rev().for_each(|destroy| destroy());
}
