//! Drives the real binary against recording mocks on loopback, with made-up keys.

mod harness;

#[cfg(target_os = "linux")]
mod agents;
mod clearance;
mod clients;
#[cfg(target_os = "linux")]
mod containers;
mod counting;
#[cfg(target_os = "linux")]
mod day;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod fleet;
mod fuzz_seeds;
mod git;
mod http_duties;
mod kits;
mod manual;
mod masking;
mod mcp;
mod minting;
mod pool;
mod refusals;
mod released;
mod reload;
mod repositories;
#[cfg(target_os = "linux")]
mod run;
mod see;
mod serve;
mod sources;
#[cfg(target_os = "linux")]
mod ssh;
mod steer;
mod streaming;
mod swap;
mod tools;
mod tunnels;
