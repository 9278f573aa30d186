//! What a running stage needs from Python: its signals, and the exceptions of other people's loops.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Instant;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::cpu::stage::{Error, Host};

/// Looking for signals takes the GIL, which a busy thread may keep for 5 ms.
const MILLISECONDS_BETWEEN_CHECKS: u64 = 50;

pub struct Interpreter {
    caller: ThreadId,
    started: Instant,
    next_check: AtomicU64,
    /// Whether a step may leave an exception on the thread that runs it.
    may_raise: bool,
    exception: OnceLock<PyErr>,
}

impl Interpreter {
    pub fn new(may_raise: bool) -> Self {
        Self {
            caller: thread::current().id(),
            started: Instant::now(),
            next_check: AtomicU64::new(MILLISECONDS_BETWEEN_CHECKS),
            may_raise,
            exception: OnceLock::new(),
        }
    }

    /// The outcome of the call, with the first exception as the reason for a stop.
    pub fn conclude<T>(self, outcome: Result<T, Error>) -> PyResult<T> {
        match self.exception.into_inner() {
            Some(exception) => Err(exception),
            None => Ok(outcome?),
        }
    }

    fn stop_on(&self, exception: Option<PyErr>) -> Result<(), Error> {
        exception.map_or(Ok(()), |exception| {
            self.exception.get_or_init(|| exception);
            Err(Error::Stopped)
        })
    }

    fn milliseconds(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl Host for Interpreter {
    fn poll(&self) -> Result<(), Error> {
        if self.exception.get().is_some() {
            return Err(Error::Stopped);
        }
        if thread::current().id() == self.caller
            && self.milliseconds() >= self.next_check.load(Relaxed)
        {
            let check = |py: Python<'_>| PyErr::take(py).or_else(|| py.check_signals().err());
            self.stop_on(Python::try_attach(check).ok_or(Error::Stopped)?)?;
            let next = self.milliseconds() + MILLISECONDS_BETWEEN_CHECKS;
            self.next_check.store(next, Relaxed);
        }
        Ok(())
    }

    fn supervise(&self, task: &mut (dyn FnMut() -> Result<(), Error> + Send)) -> Result<(), Error> {
        if !self.may_raise {
            return task();
        }
        // A loop raises on this thread's Python state, which a worker has only while attached.
        let attached = |py: Python<'_>| {
            let outcome = py.detach(task);
            self.stop_on(PyErr::take(py)).and(outcome)
        };
        Python::try_attach(attached).unwrap_or(Err(Error::Stopped))
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Stopped => PyRuntimeError::new_err(error.to_string()),
            Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
            Error::TooLarge
            | Error::Changed(_)
            | Error::Inconsistent(_)
            | Error::NoSuchGroup(..) => PyValueError::new_err(error.to_string()),
        }
    }
}
