//! Finds the entries that concern a request without looking at the others, so that a verdict costs
//! the same however long the policy is.

mod paths;

use std::collections::BTreeSet;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use self::paths::Paths;
use super::{
    Authority, Credential, HostPattern, Inject, Ports, Rule, Scope,
    pattern::{Hosts, star_match},
};

pub(super) type Groups<'p> = SmallVec<[&'p Group; 4]>;

#[derive(Debug, Default)]
pub(super) struct Index {
    names: Node,
    networks: HashMap<IpNet, Vec<Group>>,
    prefix_lengths: BTreeSet<u8>,
}

/// A trie of labels, from right to left.
#[derive(Debug, Default)]
struct Node {
    literals: HashMap<String, Node>,
    wildcards: Vec<(String, Node)>,
    here: Vec<Group>,
    below: Vec<Group>,
}

/// All entries with one host pattern. Rules are positions in the policy's list.
#[derive(Debug)]
pub(super) struct Group {
    pub ports: Ports,
    pub is_wildcard: bool,
    pub any_path: Vec<usize>,
    pub rule_paths: Paths<usize>,
    /// Of `inject` entries that differ only in their paths and methods, just the first is here. A
    /// request that fits none of them is treated as if there were one.
    pub injects: Vec<InjectPosition>,
    pub inject_paths: Paths<InjectPosition>,
    /// Some request to these hosts may pass.
    pub lists_host: bool,
    pub grants_read: Reads,
    pub restrictions_read: Reads,
}

/// Of a credential, and of the `inject` entry within it.
pub(super) type InjectPosition = (usize, usize);

/// The parts of a request on which some entry depends.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Reads {
    pub method: bool,
    pub path: bool,
}

impl Reads {
    fn add(&mut self, scope: &Scope) {
        self.method |= scope.methods.is_some();
        self.path |= scope.paths.is_some();
    }
}

impl Index {
    pub fn new(rules: &[Rule], credentials: &[Credential]) -> Self {
        let mut index = Self::default();
        for (position, rule) in rules.iter().enumerate() {
            index.group(&rule.scope.host).add_rule(position, rule);
        }
        for (position, credential) in credentials.iter().enumerate() {
            for (entry, inject) in credential.inject.iter().enumerate() {
                index.group(&inject.scope.host).add_inject((position, entry), &credential.inject);
            }
        }
        index.names.finish();
        index.networks.values_mut().flatten().for_each(Group::finish);
        index
    }

    fn group(&mut self, pattern: &HostPattern) -> &mut Group {
        let groups = match &pattern.hosts {
            Hosts::Names { labels, deep } => {
                let node = labels.iter().fold(&mut self.names, |node, label| node.child(label));
                if *deep { &mut node.below } else { &mut node.here }
            }
            Hosts::Addresses(network) => {
                self.prefix_lengths.insert(network.prefix_len());
                self.networks.entry(*network).or_default()
            }
        };
        find_or_push(groups, |group| group.ports == pattern.ports, || Group::new(pattern))
    }

    pub fn groups(&self, target: &Authority) -> Groups<'_> {
        let mut found = Groups::new();
        match target.host.ip() {
            Some(ip) => {
                found.extend(&self.names.below);
                let networks = self.prefix_lengths.iter().filter_map(|&n| IpNet::new(ip, n).ok());
                found.extend(networks.filter_map(|net| self.networks.get(&net.trunc())).flatten());
            }
            None => self.names.collect(target.host.as_str(), &mut found),
        }
        found.retain(|group| group.ports.contains(target.port));
        found
    }
}

impl Node {
    fn child(&mut self, label: &str) -> &mut Self {
        if !label.contains('*') {
            return self.literals.entry(label.to_owned()).or_default();
        }
        let new = || (label.to_owned(), Self::default());
        &mut find_or_push(&mut self.wildcards, |(known, _)| known == label, new).1
    }

    fn finish(&mut self) {
        self.here.iter_mut().chain(&mut self.below).for_each(Group::finish);
        let wildcards = self.wildcards.iter_mut().map(|(_, node)| node);
        self.literals.values_mut().chain(wildcards).for_each(Self::finish);
    }

    fn collect<'p>(&'p self, name: &str, found: &mut Groups<'p>) {
        if name.is_empty() {
            return found.extend(&self.here);
        }
        found.extend(&self.below);
        let (rest, label) = name.rsplit_once('.').unwrap_or(("", name));
        let wildcards = self.wildcards.iter().filter(|(pattern, _)| star_match(pattern, label));
        for child in self.literals.get(label).into_iter().chain(wildcards.map(|(_, node)| node)) {
            child.collect(rest, found);
        }
    }
}

impl Group {
    fn new(pattern: &HostPattern) -> Self {
        Self {
            ports: pattern.ports.clone(),
            is_wildcard: pattern.is_wildcard(),
            any_path: Vec::new(),
            rule_paths: Paths::new(),
            injects: Vec::new(),
            inject_paths: Paths::new(),
            lists_host: false,
            grants_read: Reads::default(),
            restrictions_read: Reads::default(),
        }
    }

    fn add_rule(&mut self, position: usize, rule: &Rule) {
        self.lists_host |= rule.effect != super::Effect::Deny;
        let reads =
            if rule.restricts() { &mut self.restrictions_read } else { &mut self.grants_read };
        reads.add(&rule.scope);
        match &rule.scope.paths {
            Some(paths) => self.rule_paths.add(position, paths),
            None => self.any_path.push(position),
        }
    }

    /// `all` are the entries of the credential.
    fn add_inject(&mut self, (credential, entry): InjectPosition, all: &[Inject]) {
        let inject = &all[entry];
        self.grants_read.add(&inject.scope);
        if let Some(paths) = &inject.scope.paths {
            self.inject_paths.add((credential, entry), paths);
            let mut own = self.injects.iter().rev().take_while(|(at, _)| *at == credential);
            if own.any(|(_, other)| all[*other].differs_only_in_bounds(inject)) {
                return;
            }
        }
        self.injects.push((credential, entry));
    }

    fn finish(&mut self) {
        self.rule_paths.finish();
        self.inject_paths.finish();
    }
}

fn find_or_push<T>(
    list: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> &mut T {
    let position = list.iter().position(is_it).unwrap_or_else(|| {
        list.reserve_exact(1);
        list.push(new());
        list.len() - 1
    });
    &mut list[position]
}
