//! Reads the `agent` block.

use std::path::{Component, Path};

use super::{
    Loader, Place, Problem, rules, salvage,
    shape::{
        Text,
        agent::{Block, OwnLoginBlock, Seed},
    },
};
use crate::{
    environment::is_variable_name,
    policy::Effect,
    source::agent::{Agent, Format, OwnLogin, SeedFile},
};

/// The block takes the place of any that the file includes.
pub(super) fn add(loader: &mut Loader<'_>, block: serde_yaml::Value, place: &Place) {
    let Some(block) = salvage::read::<Block>(block, place, &mut loader.draft.problems) else {
        return;
    };
    let command: Vec<_> = block.command.into_iter().map(|Text(word)| word).collect();
    if command.first().is_none_or(|program| program.trim().is_empty()) {
        let message = "it names no program: write one and its arguments, such as [coder, --yes]";
        return loader.draft.problems.error(&place.key("command"), message);
    }
    let background = rules(loader, Effect::Deny, place.items("background", block.background));
    loader.draft.agent = Some(Agent {
        command,
        install: block.install,
        sign_in: block.sign_in,
        seeds: seeds(loader, block.seed, place),
        background: background.into_iter().map(|rule| rule.item.scope).collect(),
        own_login: block.own_login.map(|own| own_login(loader, own, &place.key("own_login"))),
        ..Agent::default()
    });
}

fn own_login(loader: &mut Loader<'_>, block: OwnLoginBlock, place: &Place) -> OwnLogin {
    let mut own_rules = rules(loader, Effect::Allow, place.items("allow", block.allow));
    own_rules.extend(rules(loader, Effect::Deny, place.items("deny", block.deny)));
    // They are checked as any others are, but kept apart.
    let others = std::mem::take(&mut loader.draft.sandbox_env);
    for (name, Text(value)) in block.sandbox_env {
        let place = place.key("sandbox_env").key(&name);
        loader.set_sandbox_variable(name, value, &place);
    }
    OwnLogin {
        sandbox_env: std::mem::replace(&mut loader.draft.sandbox_env, others),
        terms: block.terms,
        how: block.how,
        instead_of: block.instead_of.iter().map(|it| it.trim().to_ascii_lowercase()).collect(),
        rules: own_rules,
        seeds: seeds(loader, block.seed, place),
    }
}

fn seeds(loader: &mut Loader<'_>, entries: Vec<Seed>, place: &Place) -> Vec<SeedFile> {
    let entries = place.items("seed", entries);
    entries.filter_map(|(entry, place)| loader.keep(seed(entry, &place))).collect()
}

fn seed(Seed { file, needs, set }: Seed, place: &Place) -> Result<SeedFile, Problem> {
    let is_inside = |path: &&Path| {
        path.file_name().is_some() && path.components().all(|it| matches!(it, Component::Normal(_)))
    };
    let path =
        file.trim().strip_prefix("~/").map(Path::new).filter(is_inside).ok_or_else(|| {
            let fix = "write a path such as ~/.config/coder/settings.json";
            place.key("file").error(format!("{file:?} is not in the home folder: {fix}"))
        })?;
    if needs.as_deref().is_some_and(|name| name.is_empty() || !is_variable_name(name)) {
        return Err(place.key("if").error("write a variable's name alone, such as CODER_API_KEY"));
    }
    let format = || match path.extension().map(|it| it.to_ascii_lowercase()) {
        Some(extension) if extension == "json" => Ok(Format::Json),
        Some(extension) if extension == "toml" => Ok(Format::Toml),
        _ => Err(place.key("set").error("this needs a file that ends in .json or .toml")),
    };
    let settings = set.map(|settings| format().map(|format| (format, settings))).transpose()?;
    Ok(SeedFile { path: path.to_owned(), needs, settings })
}
