//! `check`, `explain`, `policies`, and the built-in policies.
