//! Drives the real binary against recording mocks on loopback, with made-up keys.

mod harness;

mod clearance;
mod clients;
mod http_duties;
mod kits;
mod pool;
mod refusals;
mod see;
mod streaming;
mod swap;
mod tools;
mod tunnels;
