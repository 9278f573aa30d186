//! Keeps a worker off its caller's core.
//!
//! Linux tends to wake a thread on the core where it last ran, or on the waker's, expecting the
//! waker to sleep. Our caller works on, so the two can share a core for many milliseconds while
//! another is idle.
#![allow(unsafe_code)]

#[cfg(all(target_os = "linux", not(miri)))]
pub fn current_core() -> Option<usize> {
    // SAFETY: has no conditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Moves this thread if it is on `core`, and leaves its affinity as it was.
#[cfg(all(target_os = "linux", not(miri)))]
pub fn leave(core: usize) {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    if current_core() != Some(core) || core >= 8 * SIZE {
        return;
    }
    // SAFETY: the sets are plain bits of the stated size, and `core` is within them.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, SIZE, &raw mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            // An empty set is refused.
            if libc::sched_setaffinity(0, SIZE, &raw const others) == 0 {
                libc::sched_setaffinity(0, SIZE, &raw const allowed);
            }
        }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub fn current_core() -> Option<usize> {
    None
}

#[cfg(not(all(target_os = "linux", not(miri))))]
pub fn leave(_core: usize) {}
