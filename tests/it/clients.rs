//! Real clients, with only what the share folder gives them.
