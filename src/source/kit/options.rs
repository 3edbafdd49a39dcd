//! The options that apply to every kit of a policy.

use std::sync::Arc;

use crate::{
    environment::is_variable_name,
    policy::{HostPattern, Ports},
    source::service_name,
};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Kits")]
#[group(id = "kit")]
pub struct Options {
    /// A kit's file or folder. Unlike -p it takes no policy file, so it is safe for a stranger's
    #[arg(long = "kit", value_name = "PATH", env = "STANDIN_KIT", value_delimiter = ',')]
    pub paths: Vec<String>,

    /// Let a kit send a service's secret to all the hosts that it names, or to one
    #[arg(long, value_name = "SERVICE[=HOST]", env = "STANDIN_GRANT", value_delimiter = ',', value_parser = grant)]
    pub grant: Vec<Grant>,

    /// Let a kit set a variable that could steer a program, under `run` without --image
    #[arg(long, value_name = "NAME", env = "STANDIN_GRANT_ENV", value_delimiter = ',', value_parser = variable)]
    pub grant_env: Vec<String>,

    /// Give an argument to every kit that has it, or to one as KIT.NAME=VALUE
    #[arg(long, value_name = "NAME=VALUE", env = "STANDIN_KIT_ARG", value_delimiter = '\n', value_parser = argument)]
    pub kit_arg: Vec<(String, String)>,

    /// Which of a kit's two sets of rules holds
    #[arg(long, env = "STANDIN_PHASE", value_enum, ignore_case = true, default_value_t)]
    pub phase: Phase,

    /// Whether the sandbox runs the host's own programs, among the person's files.
    #[arg(skip)]
    pub on_host: bool,
}

#[derive(Debug, Clone)]
pub struct Grant {
    pub service: Arc<str>,
    /// `None` is every host that the kit names for the service.
    pub host: Option<HostPattern>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Install,
    #[default]
    Runtime,
}

pub(super) fn grant(typed: &str) -> Result<Grant, String> {
    let (service, host) = typed.split_once('=').map_or((typed, None), |(s, h)| (s, Some(h)));
    let host = host.map(|host| HostPattern::parse(host, &Ports::any())).transpose();
    Ok(Grant { service: service_name(service)?, host: host.map_err(|why| why.to_string())? })
}

fn variable(typed: &str) -> Result<String, &'static str> {
    let name = Some(typed.trim()).filter(|name| is_variable_name(name));
    name.map(str::to_owned).ok_or("write the variable's name alone")
}

fn argument(typed: &str) -> Result<(String, String), &'static str> {
    let (name, value) = typed.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
