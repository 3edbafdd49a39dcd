//! Takes a built-in policy's secret from the provider's own tool, when it is nowhere else.

use zeroize::Zeroizing;

use crate::{
    credential::{self, Missing, Vault, VaultSettings},
    environment,
    policy::{Credential, SecretSource},
    source::{
        Draft,
        outside::{self, Outside},
    },
};

/// A built-in policy that is of use with no key, and the tool that may have one.
pub struct Lender {
    pub policy: &'static str,
    pub command: &'static [&'static str],
    /// What is left with no key, and how to get one.
    pub without: &'static str,
}

const LENDERS: [Lender; 1] = [Lender {
    policy: "github",
    command: &["gh", "auth", "token", "--hostname", "github.com"],
    without: "only public repositories can be cloned: run `gh auth login`, or export GH_TOKEN",
}];

pub fn lender_of(policy: &str) -> Option<&'static Lender> {
    LENDERS.iter().find(|lender| lender.policy == policy)
}

/// As [`Vault::open`], with the secrets that the person's tools hold.
pub async fn open_vault(
    draft: &Draft,
    vault_settings: &VaultSettings,
    credentials: &mut [Credential],
    previous: Option<&Vault>,
) -> (Vault, Vec<Missing>) {
    let lookup = |name: &str| draft.packages.token(name).or_else(|| environment::var(name));
    let as_written = credentials.to_vec();
    let (mut vault, mut missing) =
        Vault::open(vault_settings, credentials, &lookup, previous).await;
    for need in &draft.needs {
        let mut absent = missing.iter().filter(|it| !it.is_invalid).map(|it| it.position);
        let position = absent.find(|at| need.services.contains(&credentials[*at].service));
        let Some((lender, position)) = lender_of(&need.policy).zip(position) else { continue };
        let Ok(Some(token)) = tokio::task::spawn_blocking(|| lender.ask()).await else { continue };

        let name = format!("the login of `{}`", lender.command[0]);
        let source = SecretSource::Env(name.clone());
        credentials[position] = Credential { source, ..as_written[position].clone() };
        let lent = |wanted: &str| (wanted == name).then(|| token.to_string());
        // The others are carried over, or are known to be missing, so none is read twice.
        vault = Vault::open(vault_settings, credentials, &lent, Some(&vault)).await.0;
        missing.retain(|it| it.position != position);
        // A reload compares the sources as they are written.
        credentials[position].source = as_written[position].source.clone();
    }
    (vault, missing)
}

impl Lender {
    fn ask(&self) -> Option<Zeroizing<String>> {
        let (outside, (program, arguments)) =
            (Outside::of_working_folder(), self.command.split_first()?);
        let printed = outside::output(outside.command(&outside.find(program)?).args(arguments));
        printed.ok().map(Zeroizing::new).filter(|token| credential::checked(token).is_ok())
    }
}
