//! AWS profiles. The sandbox cannot read them, and an SDK that is told to use one then fails.

use std::{ffi::OsStr, path::PathBuf};

use crate::{
    disk, environment,
    policy::{AWS_VARIABLES, Kind, Policy, SecretSource},
    sandbox::{View, variables::Variables, view::Trail},
};

const PROFILE: [&str; 2] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"];
/// Some SDKs read only the one, and some only the other.
const REGION: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const MAX_CONFIG: u64 = 4 << 20;

impl Variables {
    /// Unless the sandbox sees the profiles, leaves out the profile's name and gives its region.
    pub fn replace_aws_profile(&mut self, view: &View, policy: &Policy, inherits: bool) {
        let get = |name: &str| {
            let value = self.given.get(OsStr::new(name)).or(self.inherited.get(OsStr::new(name)));
            value
                .filter(|value| !value.is_empty())
                .map(|value| value.to_string_lossy().into_owned())
        };
        let usual = || Some(PathBuf::from(get("HOME")?).join(".aws/config"));
        let Some(config) = get("AWS_CONFIG_FILE").map(PathBuf::from).or_else(usual) else { return };
        let config = Trail::follow(&view.working.join(config)).end;
        let is_signed_for = self.given.contains_key(OsStr::new(AWS_VARIABLES[0]));
        let needs_region = if inherits { view.hidden_by(&config).is_some() } else { is_signed_for };
        if !needs_region {
            return;
        }
        let profile = (PROFILE
            .into_iter()
            .find_map(|name| environment::var(name).filter(|it| !it.is_empty())))
        .or_else(|| signing_profile(policy))
        .unwrap_or_else(|| "default".to_owned());
        let in_profile = || region_of(&profile, &disk::read_text(&config, MAX_CONFIG).ok()?);
        if let Some(region) = REGION.into_iter().find_map(get).or_else(in_profile) {
            let regions =
                REGION.map(|name| (name.into(), get(name).unwrap_or(region.clone()).into()));
            self.given.extend(regions);
        }
        self.inherited.retain(|name, _| !PROFILE.iter().any(|profile| name == profile));
    }
}

/// The profile whose keys the policy signs with.
fn signing_profile(policy: &Policy) -> Option<String> {
    policy.spec().credentials.iter().find_map(|credential| {
        match (&credential.kind, &credential.source) {
            (Kind::Aws(_), SecretSource::Command { argv, .. }) => {
                argv.iter().skip_while(|word| *word != "--profile").nth(1).cloned()
            }
            _ => None,
        }
    })
}

fn region_of(profile: &str, config: &str) -> Option<String> {
    let (mut is_inside, mut depth) = (false, None);
    for line in config.lines() {
        let setting = line.split(['#', ';']).next().unwrap_or_default().trim();
        if let Some(section) = setting.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let name = section
                .trim()
                .strip_prefix("profile")
                .map(|name| name.trim().trim_matches(['"', '\'']));
            is_inside =
                name.or((section.trim() == "default").then_some("default")) == Some(profile);
            depth = None;
        } else if let Some((key, value)) = setting.split_once('=').filter(|_| is_inside) {
            // What is indented further belongs to the setting above it.
            let indent = line.len() - line.trim_start().len();
            if indent <= *depth.get_or_insert(indent) && key.trim().eq_ignore_ascii_case("region") {
                let is_region =
                    |value: &&str| value.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
                return Some(value.trim()).filter(is_region).map(str::to_owned);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profiles_region_is_found_however_the_file_was_typed() {
        let config = "[sso-session work]\nregion = no\n[default]\nregion=us-east-1\n\n\
            [ profile  work ] # mine\n; region = no\ns3 =\n  region = no\nRegion = eu-west-3 \n\
            [profile \"a b\"]\n  region = ap-south-1\n[profile bare]\n";
        for config in [config.to_owned(), config.replace('\n', "\r\n")] {
            let regions =
                ["default", "work", "a b", "bare", "absent"].map(|p| region_of(p, &config));
            let expected = [Some("us-east-1"), Some("eu-west-3"), Some("ap-south-1"), None, None];
            assert_eq!(regions, expected.map(|region| region.map(str::to_owned)));
        }
    }
}
