//! Drives the real binary against recording mocks on loopback, with made-up keys.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some of it only Linux needs"))]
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
mod gateway;
mod git;
mod graphql;
mod http_duties;
mod joining;
mod kits;
mod llm;
mod manual;
mod masking;
mod mcp;
mod minting;
mod pool;
mod refusals;
mod released;
mod reload;
mod repositories;
mod run;
mod seatbelt;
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
