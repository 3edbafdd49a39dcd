//! `NO_PROXY`: the hosts that are dialled directly though there is a corporate proxy.

use ipnet::IpNet;

use crate::policy::{Authority, Host, parse_network};

#[derive(Debug, Clone, Default)]
pub struct Bypass(Vec<Item>);

#[derive(Debug, Clone)]
enum Item {
    Everything,
    Network(IpNet),
    /// A name stands for those below it too.
    Named(Host, Option<u16>),
}

impl Bypass {
    /// The variable is shared with other tools, so an item that means nothing here is passed over.
    pub fn parse(list: &str) -> Self {
        let item = |typed: &str| {
            if typed == "*" {
                return Some(Item::Everything);
            }
            let name = typed.trim_start_matches(['*', '.']);
            (parse_network(typed).map(Item::Network))
                .or_else(|| Host::parse(name).ok().map(|host| Item::Named(host, None)))
                .or_else(|| {
                    Authority::parse(name, None).ok().map(|to| Item::Named(to.host, Some(to.port)))
                })
        };
        Self(list.split([',', ' ', '\t', '\r', '\n']).filter_map(item).collect())
    }

    pub fn covers(&self, target: &Authority) -> bool {
        self.0.iter().any(|item| match item {
            Item::Everything => true,
            Item::Network(network) => target.host.ip().is_some_and(|ip| network.contains(&ip)),
            Item::Named(host, port) => {
                let below = target.host.as_str().strip_suffix(host.as_str());
                below.is_some_and(|start| start.is_empty() || start.ends_with('.'))
                    && port.is_none_or(|port| port == target.port)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_on_label_boundaries_and_addresses_by_network() {
        let list = "Inner.test, .dot.test,*.star.test ,port.test:8443,10.0.0.0/8,::1,<local>,,";
        for (list, target, is_covered) in [
            (list, "inner.test:443", true),
            (list, "a.inner.test:80", true),
            (list, "winner.test:443", false),
            (list, "dot.test:443", true),
            (list, "a.star.test:443", true),
            (list, "port.test:8443", true),
            (list, "port.test:443", false),
            (list, "10.1.2.3:443", true),
            (list, "11.1.2.3:443", false),
            (list, "[::1]:443", true),
            ("*", "any.test:443", true),
            ("", "any.test:443", false),
        ] {
            let target = Authority::parse(target, None).unwrap();
            assert_eq!(Bypass::parse(list).covers(&target), is_covered, "{target}");
        }
    }
}
