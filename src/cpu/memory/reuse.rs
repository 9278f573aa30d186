//! Memory for large results. A freed block is kept for the next, which then pays for no new pages.
//!
//! What is kept is bounded, and the system may take its pages back at any time. No lock is waited
//! for, so a fork cannot leave one held: a thread that finds it taken does without.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use super::pages::{self, HUGE_PAGE_BYTES};

/// The C library reuses smaller blocks by itself.
const SMALLEST_BYTES: usize = 32 << 20;
pub const MAX_MIB: usize = 512;

static LIMIT_BYTES: AtomicUsize = AtomicUsize::new(MAX_MIB << 20);
/// The oldest first.
static KEPT: Mutex<Vec<Block>> = Mutex::new(Vec::new());

#[derive(Debug, thiserror::Error)]
#[error("the memory kept for reuse must be a whole number of MiB from 0 to {MAX_MIB}")]
pub struct BadLimit;

pub fn set_limit(mib: usize) -> Result<(), BadLimit> {
    let is_valid = mib <= MAX_MIB;
    is_valid
        .then(|| LIMIT_BYTES.store(mib << 20, Relaxed))
        .ok_or(BadLimit)
}

/// Whether a result of this size should come from here.
#[inline]
pub fn pays_for(bytes: usize) -> bool {
    pages::CAN_LEND && (SMALLEST_BYTES..=LIMIT_BYTES.load(Relaxed)).contains(&bytes)
}

/// Stands just before a block's data, on a page that is never lent.
struct Header {
    _mapping: MmapMut,
    capacity: usize,
    /// Until an attempt fails, since the next would search for huge pages again.
    may_be_huge: bool,
}

/// Owns memory that starts on a huge page.
pub struct Block(NonNull<u8>);

// SAFETY: nothing else points to its memory.
unsafe impl Send for Block {}

impl Block {
    /// With unspecified contents, all of which must be written before any is read.
    pub fn take(bytes: usize) -> Option<Self> {
        let fits = |block: &Self| (bytes..=bytes + bytes / 4).contains(&block.capacity());
        if let Ok(mut kept) = KEPT.try_lock()
            && let Some(place) = kept.iter().rposition(fits)
        {
            return Some(kept.remove(place));
        }
        Self::new(bytes).or_else(|| release().then(|| Self::new(bytes))?)
    }

    fn new(bytes: usize) -> Option<Self> {
        let capacity = bytes.max(1).checked_next_multiple_of(HUGE_PAGE_BYTES)?;
        let size = capacity.checked_add(HUGE_PAGE_BYTES + size_of::<Header>())?;
        // `malloc` may give small pages of its heap, and lending those adds a third to a call.
        let mut mapping = MmapMut::map_anon(size).ok()?;
        // SAFETY: the mapping has room for the header, the alignment and the data.
        unsafe {
            let earliest = NonNull::new(mapping.as_mut_ptr())?.add(size_of::<Header>());
            let data = earliest.add(earliest.addr().get().wrapping_neg() % HUGE_PAGE_BYTES);
            data.cast::<Header>().sub(1).write(Header {
                _mapping: mapping,
                capacity,
                may_be_huge: true,
            });
            pages::prefer_huge(data.as_ptr(), capacity);
            Some(Self(data))
        }
    }

    /// Keeps it for reuse, if there is room.
    pub fn give_back(self) {
        let limit = LIMIT_BYTES.load(Relaxed);
        // Kept pages would count against a limit, and make other people's allocations fail.
        if !pays_for(self.capacity()) || pages::is_rationed() || pages::is_commit_strict() {
            return;
        }
        // After a fork, or once the system has taken them back, the pages return small.
        // SAFETY: `new` wrote the header, and nothing else points to it.
        let header = unsafe { self.0.cast::<Header>().sub(1).as_mut() };
        header.may_be_huge =
            header.may_be_huge && pages::make_huge(self.0.as_ptr(), header.capacity);
        // SAFETY: whole pages of this block, whose contents nothing needs.
        if unsafe { pages::lend(self.0.as_ptr(), self.capacity()) }
            && let Ok(mut kept) = KEPT.try_lock()
            && kept.try_reserve(1).is_ok()
        {
            kept.push(self);
            while kept.iter().map(Self::capacity).sum::<usize>() > limit {
                kept.remove(0);
            }
        }
    }

    pub fn capacity(&self) -> usize {
        // SAFETY: `new` wrote the header.
        unsafe { self.0.cast::<Header>().sub(1).as_ref().capacity }
    }

    pub fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    /// # Safety
    /// The pointer must be null or from [`Self::into_raw`], and not be used again.
    pub unsafe fn from_raw(data: *mut u8) -> Option<Self> {
        NonNull::new(data).map(Self)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` wrote the header, which leaves the mapping before that is undone.
        drop(unsafe { self.0.cast::<Header>().sub(1).read() });
    }
}

/// Frees all that is kept, and says whether there was any.
pub fn release() -> bool {
    (KEPT.try_lock()).is_ok_and(|mut kept| kept.drain(..).count() > 0)
}

pub fn is_keeping() -> bool {
    KEPT.try_lock().is_ok_and(|kept| !kept.is_empty())
}

/// For work that allocates elsewhere and cannot try again. A limit may have been set since a block
/// was kept.
pub fn release_if_rationed() {
    if is_keeping() && pages::is_rationed() {
        release();
    }
}
