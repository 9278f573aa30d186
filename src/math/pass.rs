//! The two ways to run a lane function.
//!
//! A branch per vector on "is any lane special?" mispredicts badly on data with scattered NaN.
//! So each function is compiled twice from one body: [`Quick`] gives up at a special lane, and
//! [`Thorough`] handles them all, mostly without branches. The caller changes between them in
//! runs. Where both give a result, it has the same bits.

use std::convert::Infallible;

pub trait Pass {
    const THOROUGH: bool;
    type GaveUp;

    /// Ends the quick pass if `special`; does nothing in the thorough one.
    fn give_up_if(special: bool) -> Result<(), Self::GaveUp>;
}

pub struct Quick;

impl Pass for Quick {
    const THOROUGH: bool = false;
    type GaveUp = ();

    #[inline(always)]
    fn give_up_if(special: bool) -> Result<(), ()> {
        if special { Err(()) } else { Ok(()) }
    }
}

pub struct Thorough;

impl Pass for Thorough {
    const THOROUGH: bool = true;
    type GaveUp = Infallible;

    #[inline(always)]
    fn give_up_if(_: bool) -> Result<(), Infallible> {
        Ok(())
    }
}
