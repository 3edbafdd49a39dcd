//! Drives the real binary against recording mocks on loopback, with made-up keys.

mod harness;

mod clearance;
mod clients;
mod kits;
mod see;
mod swap;
mod tools;
