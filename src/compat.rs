//! Imitations of other programs, so that what was written for them works with standin.

pub mod clearance;
