//! `standin prepare`, which is also the first half of `serve`.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use url::Url;
use zeroize::Zeroizing;

use super::{
    Failure, Outcome,
    listen::Address,
    load::{self, Loaded},
    logging,
    options::{DEFAULT_ADDRESS, ServeOptions},
    process, start,
};
use crate::{
    credential::{self, Vault, VaultSettings},
    disk, environment,
    report::Metrics,
    sandbox::share::Share,
    source::Draft,
    state::{Lock, State},
    tls::{Ca, Roots},
};

pub fn run(args: ServeOptions) -> Outcome {
    process::forbid_dumps()?;
    logging::init(args.proxy.log_level, std::io::stderr);
    process::block_on(async {
        let prepared = Prepared::new(&args, &Arc::default()).await?;
        let share = prepared.write_share(&args, &args.addresses(&prepared.loaded.draft))?;
        tracing::info!("prepared {}", share.folder.display());
        Ok(ExitCode::SUCCESS)
    })?
}

/// Everything that can be wrong with the options, found before anything listens.
pub struct Prepared {
    pub state: State,
    pub vault_settings: VaultSettings,
    pub loaded: Loaded,
    pub ca: Ca,
    pub roots: Roots,
    pub client_token: Option<SecretString>,
    share_folder: PathBuf,
    pub locks: [Lock; 2],
}

impl Prepared {
    pub async fn new(args: &ServeOptions, metrics: &Arc<Metrics>) -> Result<Self, Failure> {
        let draft = Draft::load(&args.selection, &environment::var);
        draft.problems.check()?;
        let state = State::open(&args.folder.state()?)?;
        let state_lock = Lock::take(state.path())?;
        let vault_settings = VaultSettings {
            logins: args.folder.logins(),
            ..start::vault_settings(state.seed(&state_lock)?, metrics)
        };
        let loaded = load::finish(draft, &args.selection, &vault_settings).await?;
        loaded.draft.problems.first_lines().for_each(|line| tracing::warn!("warning: {line}"));
        loaded.draft.notes.first_lines().for_each(|line| tracing::info!("note: {line}"));
        let client_token = client_token(args)?;
        args.check_exposure(&loaded.generation.policy, &loaded.draft)?;
        let ca = args.proxy.own_ca()?.map_or_else(|| state.ca(&state_lock), Ok)?;
        let roots = Roots::load(&args.proxy.upstream_ca)?;

        let wanted = args.share_folder()?;
        let share_folder = (fs::create_dir_all(&wanted).and_then(|()| wanted.canonicalize()))
            .map_err(|error| Failure::new(format!("cannot use {}: {error}", wanted.display())))?;
        check_apart(args, state.path(), &loaded.generation.vault, &share_folder)?;
        let locks = [state_lock, Lock::take(&share_folder)?];
        Ok(Self { state, vault_settings, loaded, ca, roots, client_token, share_folder, locks })
    }

    pub fn write_share(
        &self,
        args: &ServeOptions,
        addresses: &[Address],
    ) -> Result<Share, Failure> {
        let mut proxy_url = args.proxy_url.clone().map_or_else(|| local_url(addresses), Ok)?;
        set_password(&mut proxy_url, self.client_token.as_ref());
        let seen_as = args.share_as.clone().unwrap_or_else(|| self.share_folder.clone());
        let share = Share { folder: self.share_folder.clone(), seen_as, proxy_url };
        let generation = &self.loaded.generation;
        share.write_trust(&self.ca, &self.roots)?;
        share.write_variables(&generation.policy, generation.vault.placeholders())?;
        Ok(share)
    }
}

/// `state` and `share` are real paths.
pub fn check_apart(
    args: &ServeOptions,
    state: &Path,
    vault: &Vault,
    share: &Path,
) -> Result<(), Failure> {
    if state.starts_with(share) {
        return Err(Failure::new(
            "the sandbox would see the CA's key: put --state outside --share",
        ));
    }
    let mut secret_files = vault.files().chain(args.proxy.ca_key.as_deref());
    match secret_files.find(|file| file.canonicalize().is_ok_and(|real| real.starts_with(share))) {
        Some(file) => Err(Failure::new(format!(
            "the sandbox would see {}: move it out of --share",
            file.display()
        ))),
        None => Ok(()),
    }
}

pub fn client_token(args: &ServeOptions) -> Result<Option<SecretString>, Failure> {
    let Some(path) = &args.client_token_file else { return Ok(None) };
    let text = disk::read_text(path, credential::MAX_SECRET as u64).map(Zeroizing::new);
    let text =
        text.map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))?;
    credential::checked(&text)
        .map(Some)
        .map_err(|why| Failure::new(format!("{} {why}", path.display())))
}

pub fn set_password(proxy_url: &mut Url, token: Option<&SecretString>) {
    let Some(token) = token else { return };
    let password = utf8_percent_encode(token.expose_secret(), NON_ALPHANUMERIC).to_string();
    let _ =
        proxy_url.set_username("standin").and_then(|()| proxy_url.set_password(Some(&password)));
}

pub fn local_url(addresses: &[Address]) -> Result<Url, url::ParseError> {
    let mut address = addresses.iter().find_map(Address::tcp).unwrap_or(DEFAULT_ADDRESS);
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Url::parse(&format!("http://{address}"))
}
