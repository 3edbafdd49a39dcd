//! HTTP plumbing, with no policy in it.

pub mod pipeline;
