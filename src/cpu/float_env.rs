//! The floating-point environment: default modes inside our code, and no trace of it outside.
#![allow(unsafe_code)]

/// While this lives, the thread rounds to nearest, keeps subnormals and traps on nothing.
///
/// Dropping it restores the modes and the status flags as they were. Clearing the flags instead
/// would erase NumPy's own warning about a cast. The compiler does not order arithmetic against
/// the change, so the code in between must be behind a call that it cannot see into.
pub struct DefaultFloatEnv(registers::State);

impl DefaultFloatEnv {
    #[inline]
    pub fn enter() -> Self {
        let saved = registers::read();
        let wanted = registers::with_default_modes(saved);
        if wanted != saved {
            registers::write(wanted);
        }
        Self(saved)
    }
}

impl Drop for DefaultFloatEnv {
    #[inline]
    fn drop(&mut self) {
        registers::write(self.0);
    }
}

/// Forgets the exceptions that earlier arithmetic has met, for code that looks at them. Only for
/// use while a [`DefaultFloatEnv`] lives.
#[inline]
pub fn clear_status() {
    registers::write(registers::DEFAULT);
}

/// Whether there has been an invalid operation since [`clear_status`].
#[inline]
pub fn met_invalid() -> bool {
    registers::has_invalid_flag(registers::read())
}

#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;

    /// MXCSR.
    pub type State = u32;

    /// Every trap is masked.
    pub const DEFAULT: State = 0x1f80;

    pub fn has_invalid_flag(state: State) -> bool {
        state & 1 != 0
    }

    pub fn with_default_modes(state: State) -> State {
        const STATUS_FLAGS: u32 = 0x3f;
        (state & STATUS_FLAGS) | DEFAULT
    }

    #[inline]
    pub fn read() -> State {
        let mut state = 0;
        // SAFETY: writes four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack)) };
        state
    }

    #[inline]
    pub fn write(state: State) {
        // SAFETY: the value is the default that Rust assumes, or what the caller already had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const state, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod registers {
    use std::arch::asm;

    /// FPCR and FPSR.
    pub type State = (u64, u64);

    pub const DEFAULT: State = (0, 0);

    pub fn has_invalid_flag((_, status): State) -> bool {
        status & 1 != 0
    }

    pub fn with_default_modes((_, status): State) -> State {
        (0, status)
    }

    #[inline]
    pub fn read() -> State {
        let (control, status);
        // SAFETY: only reads two registers.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status) };
        (control, status)
    }

    #[inline]
    pub fn write((control, status): State) {
        // Writing the control register is slow, and seldom needed.
        if read().0 != control {
            // SAFETY: the value is the default that Rust assumes, or what the caller already had.
            unsafe { asm!("msr fpcr, {}", in(reg) control) };
        }
        // SAFETY: status flags change the behaviour of nothing.
        unsafe { asm!("msr fpsr, {}", in(reg) status) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("nonan can control the floating-point environment only on x86-64 and aarch64");
