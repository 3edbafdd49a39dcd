//! The sandbox's side: what it is given, and how `run` confines it.

pub mod share;
