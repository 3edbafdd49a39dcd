//! `run --image` and `deploy/`, on real engines. `.ci/containers` installs them and runs these.

mod compose;
mod dockerfile;
pub mod engine;
mod image;
mod kubernetes;
mod sidecar;
