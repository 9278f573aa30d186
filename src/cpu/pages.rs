//! Which pages exist, and whether more can be had. These are hints, and change no value.
#![allow(unsafe_code)]

/// A multiple of every page size that Linux uses for ordinary memory.
#[cfg(all(target_os = "linux", not(miri)))]
const PAGE_MULTIPLE: usize = 64 << 10;

/// True if writing near `address`, in the middle of a large array, will fault in a new page.
pub fn is_fresh(_address: *mut u8) -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let page = _address.map_addr(|address| address & !(PAGE_MULTIPLE - 1));
        let mut resident = 0;
        // SAFETY: asks about one page, and writes the one byte of the answer to a local.
        unsafe { libc::mincore(page.cast(), 1, &raw mut resident) == 0 && resident & 1 == 0 }
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    true
}

/// Faults in the pages of a range that is about to be written, in one call instead of one each.
pub fn prefault(_start: *mut u8, _bytes: usize) {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let skipped = _start.addr().wrapping_neg() % PAGE_MULTIPLE;
        let (page, bytes) = (_start.wrapping_add(skipped), _bytes.saturating_sub(skipped));
        // SAFETY: this advice changes no contents. Kernels before 5.14 refuse it, which is fine.
        unsafe { libc::madvise(page.cast(), bytes, libc::MADV_POPULATE_WRITE) };
    }
}

/// False if a limit on the memory of this process leaves less than `bytes`.
pub fn has_room(_bytes: usize) -> bool {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: maps a range that nothing uses, and unmaps the same range untouched.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), _bytes, access, flags, -1, 0);
            start != libc::MAP_FAILED && libc::munmap(start, _bytes) == 0
        }
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    true
}
