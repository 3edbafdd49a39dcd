//! HTTP plumbing, with no policy in it.

pub mod batch;
pub mod carriage;
pub mod header;
pub mod lenient;
pub mod memory;
pub mod opening;
pub mod pipeline;
pub mod records;
#[cfg(target_os = "linux")]
pub mod splice;
pub mod turns;
pub mod wire;
