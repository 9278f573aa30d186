//! Which pages exist, and whether more can be had. These are hints, and change no value.
#![allow(unsafe_code)]

/// Two threads that fault on the same fresh huge page would both clear one.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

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

/// Asks for huge pages in a range that starts on one.
pub fn prefer_huge(_start: *mut u8, _bytes: usize) {
    // SAFETY: this advice changes no contents.
    #[cfg(all(target_os = "linux", not(miri)))]
    unsafe {
        libc::madvise(_start.cast(), _bytes, libc::MADV_HUGEPAGE)
    };
}

/// Joins small pages into huge ones, and says whether all now are. It needs Linux 6.1.
pub fn make_huge(_start: *mut u8, _bytes: usize) -> bool {
    // SAFETY: this advice changes no contents.
    #[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
    return unsafe { libc::madvise(_start.cast(), _bytes, libc::MADV_COLLAPSE) } == 0;
    #[cfg(not(all(target_os = "linux", target_env = "gnu", not(miri))))]
    false
}

pub const CAN_LEND: bool = cfg!(all(unix, not(miri)));

/// Lets the system take these pages when it needs them, unless they are written first.
///
/// # Safety
/// They must be whole pages of the caller's own, whose contents may be lost.
pub unsafe fn lend(_start: *mut u8, _bytes: usize) -> bool {
    // SAFETY: the caller's conditions.
    #[cfg(all(unix, not(miri)))]
    return unsafe { libc::madvise(_start.cast(), _bytes, libc::MADV_FREE) } == 0;
    #[cfg(not(all(unix, not(miri))))]
    false
}

/// Whether the process has a limit on its address space or its data.
pub fn is_rationed() -> bool {
    #[cfg(all(unix, not(miri)))]
    return [libc::RLIMIT_AS, libc::RLIMIT_DATA]
        .into_iter()
        .any(|resource| {
            let mut limit = libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            };
            // SAFETY: writes to a local.
            unsafe { libc::getrlimit(resource, &raw mut limit) };
            limit.rlim_cur != libc::RLIM_INFINITY
        });
    #[cfg(not(all(unix, not(miri))))]
    false
}

/// Whether Linux counts every mapped page against one limit for all processes, lent or not.
pub fn is_commit_strict() -> bool {
    cfg!(all(target_os = "linux", not(miri)))
        && std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|it| it.starts_with(b"2"))
}
