//! Stands between a client and hyper, for what real clients send and hyper has no setting for.

pub mod frames;
pub mod hpack;
mod huffman;
pub mod lines;
mod target;
