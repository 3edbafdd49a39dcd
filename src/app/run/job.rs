//! Gathers, from the policy and the flags, what the command is given and what is kept from it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use zeroize::Zeroizing;

use crate::{
    app::{Failure, load::Loaded, options::RunOptions},
    credential::{FILE_SUFFIX, MAX_SECRET},
    disk,
    environment::{self, Environment},
    policy::SecretSource,
    sandbox::{
        Confinement, Job,
        share::Share,
        variables::Variables,
        view::{Copier, Lent, Named, Review, View},
    },
    state::State,
    tenant::Tenant,
    terminal::Printable,
};

/// `copies` is a folder that lasts as long as the run.
pub fn describe(
    args: &RunOptions,
    loaded: &Loaded,
    (share, confinement): (&Share, &Confinement),
    state: &State,
    tenant: &Arc<Tenant>,
    copies: &Path,
) -> Result<(Job, Vec<Lent>, Option<Review>), Failure> {
    let (policy, vault) = (&loaded.generation.policy, &loaded.generation.vault);
    let host = environment::all();
    let working = std::env::current_dir()
        .map_err(|error| Failure::new(format!("cannot use the working folder: {error}")))?;
    let lacks_mounts = matches!(confinement, Confinement::Seatbelt(_));
    let named = Named { lacks_mounts, ..named_paths(args, loaded, state, &host) };
    let mut view = View::resolve(&named, working, &host)?;
    view.bound((&args.files, &loaded.draft.file_access), state.path(), &host)?;

    let ours = share.write_variables(policy, vault.placeholders())?;
    let ours = ours.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let has_secret = |value: &[u8]| vault.has_secret_in(value);
    let sources = loaded.draft.secret_variables.iter().cloned().chain(file_variables(loaded));
    let sources: Vec<_> = sources.collect();
    let mut variables = Variables::sort(host.clone(), ours, &sources, has_secret, &args.env)?;
    view.move_home(&mut variables, args.has_image());
    if !variables.withheld.is_empty() {
        let names = variables.withheld.join(OsStr::new(", "));
        let names = Printable(&names.to_string_lossy()).to_string();
        tracing::info!(
            "withheld, as they look like secrets: {names}\n  a policy such as `-p auto` gives a key a placeholder; --env NAME passes the real value"
        );
    }

    let credentials = 0..policy.spec().credentials.len();
    let placeholders = credentials.map(|position| vault.placeholders().text(position)).collect();
    let given = &variables.given;
    let mut copier =
        Copier { view: &mut view, folder: copies, vault, placeholders, host: &host, given };
    let (program, arguments) = args.command.split_first().expect("clap requires a command");
    let review = copier.furnish_boundary(program, args.has_image())?;
    let lent = make_copies(args, loaded, copier)?;

    let tenant = tenant.clone();
    let job = Job {
        program: program.clone(),
        arguments: arguments.to_vec(),
        variables,
        view,
        share: share.folder.clone(),
        expiry: Box::pin(async move { tenant.expired().await }),
    };
    Ok((job, lent, review))
}

fn make_copies(
    args: &RunOptions,
    loaded: &Loaded,
    mut copier: Copier,
) -> Result<Vec<Lent>, Failure> {
    let (mut lent, mut covered) = (Vec::new(), Vec::new());
    if args.unconfined {
        return Ok(lent);
    }
    if !args.has_image() {
        if copier.view.private_home().is_none() {
            lent = copier.sign_agents_in(&args.command)?;
        }
        copier.own_ssh_settings()?;
    }
    copier.strip_tokens()?;
    copier.cover_settings(&loaded.draft.packages.token_files)?;
    covered.extend(copier.cover_home()?);
    covered.extend(copier.cover_project()?);
    covered.retain(|path| !args.has_image() || copier.view.is_in_container(path));
    if !covered.is_empty() {
        let names: Vec<_> = covered.iter().map(|path| path.to_string_lossy()).collect();
        let names = Printable(&names.join(", ")).to_string();
        tracing::info!("covered, as they hold a secret of the policy: {names}");
    }
    Ok(lent)
}

fn named_paths(args: &RunOptions, loaded: &Loaded, state: &State, host: &Environment) -> Named {
    let mut named = Named {
        read_only: loaded.draft.files.clone(),
        hide: args.hide.clone(),
        show: args.show.clone(),
        forward: args.ports.forward.clone(),
        ..Named::default()
    };
    named.read_only.extend(args.proxy.upstream_ca.iter().chain(&args.proxy.ca_cert).cloned());
    // The next run hands every secret to whatever is then in standin's place.
    named.read_only.extend(std::env::current_exe());
    let called_as = std::env::args_os().next().map(|word| word.to_string_lossy().into_owned());
    for program in called_as.into_iter().chain([env!("CARGO_PKG_NAME").into()]) {
        named.read_only.extend(files_of_command(&[program], host));
    }

    named.state.push(state.path().to_owned());
    named.state.extend(args.proxy.audit.clone().filter(|audit| audit.is_file()));
    // Other proxies keep their CA keys beside ours.
    let all_proxies = environment::base_folder("XDG_STATE_HOME", ".local/state");
    named.state.extend(all_proxies.map(|base| base.join("standin")));

    let vault = &loaded.generation.vault;
    named.secret_files.extend(vault.files().map(Path::to_owned));
    named.secret_files.extend(args.proxy.ca_key.clone());
    // A file that lost to another source, or whose service was left out, holds a secret all the same.
    let files =
        file_variables(loaded).filter_map(|name| host.get(OsStr::new(&name))).map(PathBuf::from);
    named.secret_files.extend(files.filter(|file| file.is_file()));
    for source in &loaded.draft.sources {
        match source {
            SecretSource::File(file) => named.secret_files.push(file.clone()),
            SecretSource::Command { argv, .. } => {
                for file in files_of_command(argv, host) {
                    let text = disk::read_text(&file, MAX_SECRET as u64).map(Zeroizing::new);
                    match text.is_ok_and(|text| vault.has_secret_in(text.trim().as_bytes())) {
                        true => named.secret_files.push(file),
                        // standin runs the command again, outside the sandbox.
                        false => named.read_only.push(file),
                    }
                }
            }
            _ => {}
        }
    }
    named
}

/// The program, and the files that its arguments name.
fn files_of_command(argv: &[String], host: &Environment) -> impl Iterator<Item = PathBuf> {
    let folders = host.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    let program = argv.first().filter(|program| !program.contains('/'));
    let found = folders.filter_map(|folder| Some(folder.join(program?))).find(|it| it.is_file());
    argv.iter().map(PathBuf::from).filter(|word| word.is_file()).chain(found)
}

fn file_variables(loaded: &Loaded) -> impl Iterator<Item = String> {
    loaded.draft.secret_variables.iter().map(|name| format!("{name}{FILE_SUFFIX}"))
}
