//! The variables that point clients at the proxy, have them trust its CA, and give them placeholders.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use serde::{Deserialize, Serialize};

use super::{Share, trust};
use crate::{
    credential::Placeholders,
    policy::{AWS_VARIABLES, Effect, Host, Inject, Kind, Policy, PolicySpec},
    sandbox::variables::{git_settings, git_variables},
};

pub type Variables = BTreeMap<String, String>;

/// Some clients read only the lower case, and others only the upper.
const PROXY: [&str; 4] = ["https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"];
const JAVA: &str = "JAVA_TOOL_OPTIONS";

/// All that the variables take from the policy. The rest follows from where the sandbox is.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct OfPolicy {
    pub variables: Variables,
    /// The hosts that are reached without the proxy.
    pub direct: Vec<String>,
    pub proxied: Vec<String>,
}

impl OfPolicy {
    pub fn new(policy: &Policy, placeholders: &Placeholders) -> Self {
        let written = &policy.spec().sandbox_env;
        let mut variables = written.clone();
        let mut set = |name: &str, value: &str| drop(variables.insert(name.into(), value.into()));
        let mut git = Vec::new();
        let credentials = policy.spec().credentials.iter().enumerate();
        for (position, credential) in credentials.filter(|(_, credential)| credential.is_usable()) {
            let placeholder = placeholders.text(position);
            credential.env.iter().for_each(|name| set(name, placeholder));
            if matches!(credential.kind, Kind::Aws(_)) {
                set(AWS_VARIABLES[1], "standin-signs-requests-anew");
            }
            git.extend(
                credential
                    .inject
                    .iter()
                    .filter_map(|inject| git_config(inject, placeholder))
                    .flatten(),
            );
        }
        if !git.is_empty() {
            set("GIT_TERMINAL_PROMPT", "0");
            let settings = [git_settings(|name| written.get(name).cloned()), git].concat();
            variables.extend(git_variables(&settings));
        }
        Self { variables, direct: direct_hosts(policy), proxied: proxied_hosts(policy) }
    }
}

pub fn for_sandbox(share: &Share, of_policy: &OfPolicy) -> io::Result<Variables> {
    let mut variables = Variables::new();
    let mut set = |names: &[&str], value: &str| {
        variables.extend(names.iter().map(|name| (name.to_string(), value.to_owned())));
    };
    let OfPolicy { variables: of_policy, direct, .. } = of_policy;
    set(&PROXY, share.proxy_url.as_str().trim_end_matches('/'));
    set(&["no_proxy", "NO_PROXY"], &direct.join(","));
    set(&["NODE_USE_ENV_PROXY"], "1");
    set(&["GIT_HTTP_PROXY_AUTHMETHOD"], "basic");
    set(&crate::sandbox::variables::TRUST_VARIABLES, &share.seen(trust::BUNDLE)?);
    set(&["WGETRC"], &share.seen(trust::WGETRC)?);
    of_policy.iter().for_each(|(name, value)| set(&[name], value));
    // The policy's come last, so that it can still name another proxy or trust store.
    let java = [Some(&java_options(share, direct)?), of_policy.get(JAVA)].map(|it| it.cloned());
    set(&[JAVA], &Vec::from_iter(java.into_iter().flatten()).join(" "));
    Ok(variables)
}

/// The hosts that the policy names and does not deny.
pub fn proxied_hosts(policy: &Policy) -> Vec<String> {
    let PolicySpec { rules, credentials, .. } = policy.spec();
    let allowed = rules.iter().filter(|rule| rule.effect != Effect::Deny).map(|rule| &rule.scope);
    let injected = credentials.iter().flat_map(|credential| &credential.inject).map(|i| &i.scope);
    let hosts = allowed.chain(injected).map(|scope| scope.host.without_port());
    Vec::from_iter(hosts.collect::<BTreeSet<_>>())
}

/// The sandbox's own loopback, except where the policy names it to mean the proxy's.
fn direct_hosts(policy: &Policy) -> Vec<String> {
    let granting = policy.spec().rules.iter().filter(|rule| rule.effect != Effect::Deny);
    let named: Vec<Host> = granting.filter_map(|rule| rule.scope.host.single_host()).collect();
    let is_direct = |host: &&str| !named.iter().any(|named| named.as_str() == *host);
    ["localhost", "127.0.0.1", "::1"].into_iter().filter(is_direct).map(str::to_owned).collect()
}

fn java_options(share: &Share, direct: &[String]) -> io::Result<String> {
    let host = share.proxy_url.host_str().unwrap_or_default();
    let port = share.proxy_url.port_or_known_default().unwrap_or_default();
    let (store, direct) = (share.seen(trust::JAVA_STORE)?, direct.join("|"));
    Ok(format!(
        "-Dhttps.proxyHost={host} -Dhttps.proxyPort={port} -Dhttp.proxyHost={host} -Dhttp.proxyPort={port} \
         -Dhttp.nonProxyHosts={direct} -Djavax.net.ssl.trustStore=\"{store}\""
    ))
}

/// Has git answer the host's 401 with the placeholder, and use HTTPS for SSH remotes.
fn git_config(inject: &Inject, placeholder: &str) -> Option<[(String, String); 4]> {
    let user = shlex::try_quote(inject.git.as_ref()?).ok()?;
    let host = inject.scope.host.single_host()?;
    let port = inject.scope.host.ports().single().filter(|port| *port != 443);
    let url = format!("https://{host}{}", port.map(|port| format!(":{port}")).unwrap_or_default());
    let (helper, rewrite) = (format!("credential.{url}.helper"), format!("url.{url}/.insteadOf"));
    Some([
        // An empty helper drops the user's own, which would store the placeholder.
        (helper.clone(), String::new()),
        (helper, format!("!f(){{ echo username={user}; echo password={placeholder}; }};f")),
        (rewrite.clone(), format!("git@{host}:")),
        (rewrite, format!("ssh://git@{host}/")),
    ])
}
