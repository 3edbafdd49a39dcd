//! The gateway among its real neighbours. `.ci/fleet` installs them, and runs these tests.

pub mod cluster;
