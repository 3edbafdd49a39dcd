//! The fuzz targets. Each panics when its property fails, and says whether the input was accepted,
//! so that a test can tell that the seeds reach the property at all.

mod files;
mod forge;
mod graphql;
mod joining;
mod llm;
mod requests;
mod usage;
mod whole;
mod wire;

pub use self::{
    files::*, forge::*, graphql::*, joining::*, llm::*, requests::*, usage::*, whole::*, wire::*,
};

pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: &[(&str, Target)] = &[
    ("clearance_list", clearance_list),
    ("client_opening", client_opening),
    #[cfg(target_os = "linux")]
    ("dns_stub", dns_stub),
    ("forge_call", forge_call),
    ("graphql_body", graphql_body),
    ("host", host),
    ("join_frames", join_frames),
    ("kit", kit),
    ("llm_body", llm_body),
    ("mask", mask),
    ("mcp_body", mcp_body),
    ("path", path),
    ("policy_file", policy_file),
    ("push_commands", push_commands),
    ("server_name", server_name),
    ("swap", swap),
    ("usage_reply", usage_reply),
    ("usage_socket", usage_socket),
    ("whole_path", whole_path),
];
