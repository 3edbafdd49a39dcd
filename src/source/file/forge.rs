//! Reads a credential's `forge` block into the limits that `--repo` and `--push` put on it.

use std::sync::Arc;

use http::{HeaderName, header::AUTHORIZATION};
use serde_yaml::Value;

use super::{
    Filled, push,
    shape::{OneOrMore, forge as shape},
};
use crate::{
    policy::{
        Conditions, Host, HostPattern, Inject, Methods, NameRules, PathPattern, Ports, Protocol,
        RefTerms, Route, Routes, Template, Terms,
    },
    source::{Loader, Place, Problem, Problems, forge::Forge},
};

/// What the options come to on one forge. `None` is no limit.
struct Limits {
    repositories: Option<Vec<String>>,
    refs: Option<Vec<String>>,
}

/// Adds to `inject` a limit on each of its entries. It gives the block's own entries, yet to be read.
pub fn narrow(
    loader: &mut Loader<'_>,
    service: Arc<str>,
    block: shape::Forge,
    inject: &mut Vec<Inject>,
    place: &Place,
    found: &mut Problems,
) -> Option<Vec<(Value, Place)>> {
    let remote = Host::parse(block.remote.trim()).map_err(|why| place.key("remote").error(why));
    let mut forge = Forge { service, remote: found.keep(remote)?, nests: false };
    let mut by_host = Vec::new();
    for (group, place) in place.items("routes", block.routes) {
        let Filled::Host(host) =
            found.keep(loader.host(&group.host, &Ports::of(&[443]), &place))?
        else {
            continue;
        };
        if inject.iter().all(|entry| entry.scope.host != host) {
            found.error(
                &place.key("host"),
                format!("{host} is not a host of `inject`: write one that is"),
            );
        }
        let routes = found.keep(routes(group, &place))?;
        forge.nests |= routes.iter().any(|route| route.path.nests());
        by_host.extend(routes.into_iter().map(|route| (host.clone(), route)));
    }
    let (repos, refs) = (&loader.narrowing.repos, &loader.narrowing.refs);
    let own = repos.iter().filter(|repo| forge.holds(repo)).map(|repo| repo.name.clone());
    let limits = Limits {
        repositories: (!repos.is_empty()).then(|| own.collect()),
        refs: (!refs.is_empty()).then(|| refs.clone()),
    };
    loader.draft.forges.push(forge);

    let mut rules: Vec<(HostPattern, Vec<Arc<NameRules>>)> = Vec::new();
    let key_headers = key_headers(inject);
    for entry in inject.clone() {
        let host = &entry.scope.host;
        if rules.iter().all(|(known, _)| known != host) {
            let routes = by_host.extract_if(.., |(its, _)| its == host).map(|(_, route)| route);
            let made = limits.rules(routes.collect(), &key_headers, &block.push_options, place);
            rules.push((host.clone(), found.keep(made)?));
        }
        let (_, name_rules) = rules.iter().find(|(known, _)| known == host)?;
        inject.push(limit(entry, name_rules.clone()));
    }
    let entries = place
        .items("inject", block.inject)
        .filter_map(|(entry, place)| Some((found.keep(limits.entry(entry.0, &place))??, place)));
    Some(entries.collect())
}

/// Notes on rules that have just been read that they come with the options.
pub fn mark(rules: &mut Arc<NameRules>) {
    Arc::get_mut(rules).into_iter().for_each(|rules| rules.is_from_flag = true);
}

/// An entry about just the same requests. Since it names its methods and paths, a request that
/// overrides either is refused.
fn limit(mut entry: Inject, name_rules: Vec<Arc<NameRules>>) -> Inject {
    let scope = &mut entry.scope;
    scope.methods =
        scope.methods.take().or(Methods::parse(["GET", "HEAD", "OPTIONS", "WRITE"]).ok());
    scope.paths.get_or_insert_with(|| PathPattern::parse("/**").into_iter().collect());
    Inject { name_rules, git: None, ..entry }
}

fn key_headers(inject: &[Inject]) -> Option<Vec<HeaderName>> {
    let headers = inject.iter().map(|entry| {
        let is_elsewhere =
            [&entry.query, &entry.field, &entry.segment].iter().any(|it| it.is_some());
        (!is_elsewhere && !entry.adds_header()).then(|| entry.header.clone())
    });
    headers.chain([Some(AUTHORIZATION)]).collect()
}

fn routes(group: shape::Routes, place: &Place) -> Result<Vec<Route>, Problem> {
    let moves = group.moves.map(|typed| {
        let parts = typed.trim().strip_suffix('}').and_then(|rest| rest.split_once('{'));
        let parts = parts.map(|(start, field)| (start.to_owned(), field.to_owned()));
        parts.ok_or_else(|| {
            place.key("moves").error("end it in a field, as in \"refs/heads/{branch}\"")
        })
    });
    let conditions = Arc::new(Conditions {
        passes: group.passes,
        moves: moves.transpose()?,
        targets: group.targets,
        commands: group.commands,
        takes_forms: group.forms,
        id_in: group.id_in,
    });
    let starts = OneOrMore::into_list(group.under.or(Some(OneOrMore::One(String::new()))));
    let mut routes = Vec::new();
    for (request, place) in place.items("requests", group.requests) {
        let usage = || {
            place
                .error("write methods and a path, such as \"GET,HEAD /repos/{owner/name}/pulls/*\"")
        };
        let (methods, path) = request.trim().rsplit_once(' ').ok_or_else(usage)?;
        let methods = Methods::parse(methods.split(',')).map_err(|why| place.error(why))?;
        for start in &starts {
            let path = Template::parse(&format!("{start}{path}")).ok_or_else(usage)?;
            routes.push(Route { methods: methods.clone(), path, conditions: conditions.clone() });
        }
    }
    Ok(routes)
}

impl Limits {
    fn rules(
        &self,
        routes: Vec<Route>,
        key_headers: &Option<Vec<HeaderName>>,
        push_options: &Option<Vec<String>>,
        place: &Place,
    ) -> Result<Vec<Arc<NameRules>>, Problem> {
        let listed = self.refs.clone().unwrap_or(vec!["**".to_owned()]);
        let options = push_options.clone().unwrap_or_default();
        let terms = RefTerms { listed: listed.clone(), may_delete: true, options };
        let routes = Routes {
            routes,
            repositories: self.repositories.clone(),
            refs: self.refs.is_some().then(|| terms.clone()),
            key_headers: key_headers.clone(),
            ids: <_>::default(),
        };
        let reads_pushes = self.refs.is_some() || push_options.is_some();
        std::iter::once((Protocol::Route, Terms::Routes(routes.into())))
            .chain(reads_pushes.then_some((Protocol::Push, Terms::Push(terms))))
            .map(|(protocol, terms)| push::rules(protocol, [&listed, &[], &[]], terms, place))
            .map(|made| {
                made.map(|mut rules| {
                    mark(&mut rules);
                    rules
                })
            })
            .collect()
    }

    /// The entry with its lists filled in, if it applies.
    fn entry(&self, mut entry: Value, place: &Place) -> Result<Option<Value>, Problem> {
        let when = entry.as_mapping_mut().and_then(|entry| entry.shift_remove("when"));
        let applies = match when.as_ref().map(Value::as_str) {
            None => true,
            Some(Some("repo")) => self.repositories.is_some(),
            Some(Some("no-repo")) => self.repositories.is_none(),
            Some(Some("push")) => self.refs.is_some(),
            Some(Some("no-push")) => self.refs.is_none(),
            _ => return Err(place.key("when").error("write repo, push, no-repo or no-push")),
        };
        let branches = self.refs.as_ref().map(|refs| {
            refs.iter().filter_map(|it| it.strip_prefix("refs/heads/")).map(str::to_owned).collect()
        });
        let names =
            [("${repo}", &self.repositories), ("${ref}", &self.refs), ("${branch}", &branches)];
        for (name, values) in names {
            fill(&mut entry, name, values.as_deref().unwrap_or(&["**".to_owned()]));
        }
        Ok(applies.then_some(entry))
    }
}

/// Repeats each item of a list that holds `name`, once for each value.
fn fill(within: &mut Value, name: &str, values: &[String]) {
    match within {
        Value::Mapping(map) => map.values_mut().for_each(|inner| fill(inner, name, values)),
        Value::Sequence(items) => {
            for mut item in std::mem::take(items) {
                fill(&mut item, name, values);
                match item.as_str().filter(|text| text.contains(name)) {
                    Some(text) => {
                        items.extend(values.iter().map(|it| Value::from(text.replace(name, it))))
                    }
                    None => items.push(item),
                }
            }
        }
        _ => {}
    }
}
