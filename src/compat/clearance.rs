//! The whole imitation of clearance.

pub mod ensure;
pub mod imitation;
pub mod network;
pub mod program;
pub mod settings;
pub mod variables;
