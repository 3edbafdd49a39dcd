//! HTTP plumbing, with no policy in it.

pub mod batch;
pub mod header;
pub mod lenient;
pub mod pipeline;
pub mod records;
pub mod wire;
