//! `standin agent`: turns a profile into the options of `run`, and readies the agent's start.

pub mod seed;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Failure, load::Loaded, options::RunOptions};
use crate::{
    environment,
    source::{Draft, Selection, agent::Agent, builtin, is_path, packages},
    terminal::Printable,
};

/// As a shell reports a command that it cannot find.
pub const NOT_INSTALLED: u8 = 127;

/// The options that `agent` has and `run` has not.
#[derive(clap::Args)]
pub struct AgentOptions {
    /// Let the agent sign in to a Claude or Google subscription, and keep that token in the sandbox
    #[arg(long, requires = "profile")]
    own_login: bool,

    /// Leave out the policy `packages`, which lets package managers install
    #[arg(long)]
    no_packages: bool,
}

/// `options.command` holds the arguments for the agent.
pub fn options(
    name: &str,
    choices: &AgentOptions,
    mut options: RunOptions,
) -> Result<RunOptions, Failure> {
    if options.unconfined {
        return Err(Failure::new(
            "an agent's profile needs confinement: use `standin run --unconfined`",
        ));
    }
    let name = name.trim();
    let policy = if is_path(name) { name.to_owned() } else { builtin::profile(name)? };
    let mut agent = read(&policy, options.folder.state().ok())?;
    if choices.own_login {
        if agent.own_login.is_none() {
            let message = format!("{name} has no sign-in that needs --own-login: drop the flag");
            return Err(Failure::new(Printable(&message).to_string()));
        }
        // A home of its own, so that a session without the flag never has the token.
        agent.name.push_str("-own-login");
        agent.uses_own_login = true;
    }
    if !options.has_image() {
        check_installed(&agent)?;
    }
    options.command.splice(..0, agent.command.iter().map(OsString::from));
    options.selection.policies.insert(0, policy);
    if !choices.no_packages && !options.selection.policies.iter().any(|it| it == packages::NAME) {
        options.selection.policies.push(packages::NAME.to_owned());
    }
    options.files.private_home = true;
    options.files.write.push(".".into());
    options.files.agent = Some(agent.name.clone());
    options.selection.agent = Some(Arc::new(agent));
    Ok(options)
}

/// The profile is read alone, so that no other policy can name the command.
fn read(policy: &str, state: Option<PathBuf>) -> Result<Agent, Failure> {
    let alone = Selection { policies: vec![policy.to_owned()], state, ..Selection::default() };
    let draft = Draft::load(&alone, &environment::var);
    // The person typed no such flag.
    if let Some(unread) = draft.problems.errors().find(|it| it.place.document() == "--policy") {
        return Err(Failure::new(Printable(&unread.message).to_string()));
    }
    draft.problems.check()?;
    let agent = draft.agent.ok_or_else(|| {
        Failure::new(format!(
            "{} is not a profile: a policy file needs `agent: {{ command: [PROGRAM] }}` to be one, \
             and a kit cannot be. To add it to a profile, pass it with -p",
            Printable(policy),
        ))
    })?;
    let left_out = draft.left_out.into_iter().map(|(credential, _)| credential);
    let credentials = draft.credentials.into_iter().map(|placed| placed.item).chain(left_out);
    let stem = Path::new(policy.trim_start_matches(builtin::PROFILE)).file_stem();
    let is_odd = |c: char| !c.is_ascii_alphanumeric();
    Ok(Agent {
        name: stem.unwrap_or_default().to_string_lossy().replace(is_odd, "-"),
        services: credentials.map(|credential| credential.service).collect(),
        ..agent
    })
}

pub fn is_installed(agent: &Agent) -> bool {
    let program = Path::new(&agent.command[0]);
    match agent.command[0].contains('/') {
        true => program.is_file(),
        false => std::env::split_paths(&environment::var("PATH").unwrap_or_default())
            .any(|folder| folder.join(program).is_file()),
    }
}

fn check_installed(agent: &Agent) -> Result<(), Failure> {
    if is_installed(agent) {
        return Ok(());
    }
    let fix = match &agent.install {
        Some(command) => format!("install it with `{command}`, or put it on PATH"),
        None => "put it on PATH, or correct the profile's `command`".to_owned(),
    };
    let message = format!("{:?} was not found: {fix}", agent.command[0]);
    Err(Failure::new(Printable(&message).to_string()).with_status(NOT_INSTALLED))
}

/// Each built-in profile, with what it is for.
pub fn built_in() -> impl Iterator<Item = Result<(Agent, &'static str), Failure>> {
    builtin::PROFILES
        .iter()
        .map(|(name, text)| Ok((read(&builtin::profile(name)?, None)?, builtin::description(text))))
}

/// Says how the agent will reach its model, where that needs the person's attention.
pub fn check_access(selection: &Selection, loaded: &Loaded) -> Result<(), Failure> {
    let Some(agent) = &selection.agent else { return Ok(()) };
    if let Some(own) = agent.own_login_in_use() {
        tracing::warn!(
            "--own-login: the token of this sign-in is inside the sandbox, where the agent can read it\n  the provider's terms: {}",
            Printable(&own.terms),
        );
        own.how
            .iter()
            .for_each(|how| tracing::info!("if you are not signed in: {}", Printable(how)));
        return Ok(());
    }
    let all = loaded.generation.policy.spec().credentials.iter();
    let offered: Vec<_> = all.filter(|it| agent.services.contains(&it.service)).collect();
    let logins = loaded.generation.vault.logins();
    let logins: Vec<_> =
        logins.filter(|it| agent.services.contains(&it.service().into())).collect();
    if offered.iter().any(|credential| credential.is_usable() && credential.login().is_none())
        || logins.iter().any(|login| login.is_signed_in())
    {
        return Ok(());
    }
    let keys: Vec<_> =
        offered.iter().filter_map(|it| Some((it.env.first()?, &it.service))).collect();
    let Some((_, service)) = keys.first() else { return Ok(()) };
    let variables: Vec<_> = keys.iter().map(|(variable, _)| variable.as_str()).collect();
    let mut message = format!(
        "no key was found: export {}{}, or keep a key in the keychain with `standin secret set {service}`",
        if variables.len() > 1 { "one of " } else { "" },
        variables.join(", "),
    );
    message.extend(agent.sign_in.iter().map(|how| format!("\n{}", Printable(how))));
    // What the person added may lead to a model, as `-p bedrock` does.
    let mut added = selection.policies.iter().skip(1).chain(&selection.allow);
    if logins.is_empty() && added.all(|name| name == packages::NAME) {
        return Err(Failure::new(message));
    }
    message.lines().for_each(|line| tracing::warn!("{line}"));
    Ok(())
}
