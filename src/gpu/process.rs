//! Keeps the driver to the process that loaded it and its panics away from callers, and shuts it down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::RwLock;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Error, Result, handle};

/// The process that first touched a driver, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Held, shared, by each call into the driver; taken whole to keep other threads out.
static GATE: RwLock<()> = RwLock::new(());

/// Fails in a forked child, which has the driver's locks but not its threads, and would hang.
/// Call it before taking any lock.
pub fn claim() -> Result<()> {
    let this = std::process::id();
    match OWNER.compare_exchange(0, this, Ordering::Relaxed, Ordering::Relaxed) {
        Err(owner) if owner != this => Err(Error::Forked),
        _ => Ok(()),
    }
}

/// Runs `call`, which may use wgpu, beside other threads' calls unless `alone`. Calls must not nest.
pub fn enter<T>(alone: bool, call: impl FnOnce() -> Result<T>) -> Result<T> {
    claim()?;
    let _whole = alone.then(|| GATE.write());
    let _shared = (!alone).then(|| GATE.read());
    catch_panic(call)
}

/// For the end of the process, before the drivers' own exit handlers and static destructors: shuts
/// every thread out for good, lets submitted work finish, and destroys the device and the instances.
/// NVIDIA's driver may crash at exit if they are left, and a software driver if it is still running.
pub fn shut_down() {
    if claim().is_err() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        skip_exit_handlers();
        return;
    }
    std::mem::forget(GATE.write());
    // A queue waits for its work when it is dropped. Nobody is left to hear of a failure.
    let _ = catch_unwind(handle::destroy_all);
}

/// wgpu reports some driver faults only by panicking.
fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
        Err(Error::driver(message.unwrap_or("wgpu panicked")))
    })
}

/// Disposes of a driver object from a `Drop`. A forked child leaks it instead.
pub fn release<T>(object: Option<T>, dispose: impl FnOnce(T)) {
    if claim().is_err() {
        return std::mem::forget(object);
    }
    // A drop cannot report a failure; the next call on the device will.
    let _ = catch_panic(|| Ok(object.map(dispose)));
}

/// Makes a forked child's `exit` flush its streams and stop there. Mesa's exit handlers join
/// threads that the child does not have, which crashes it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn skip_exit_handlers() {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        // SAFETY: a null stream means every stream, and both calls are allowed in an exit handler.
        unsafe {
            libc::fflush(null_mut());
            libc::_exit(status)
        }
    }
    // SAFETY: this is glibc's signature, and `leave` ignores its argument. It runs first, being the
    // latest handler.
    unsafe { on_exit(leave, null_mut()) };
}
