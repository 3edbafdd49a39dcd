//! Drives the real binary against recording mocks on loopback, with made-up keys.

mod harness;

mod swap;
