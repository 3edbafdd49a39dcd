//! The gateway among its real neighbours. `.ci/fleet` installs them, and runs these tests.

mod accounts;
mod chart;
pub mod cluster;
mod counters;
mod replicas;
mod site;
