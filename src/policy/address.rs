//! Which addresses an allowed host may lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Authority, Effect, HOST_LOOPBACK, Permit, Reason, Refusal, pattern::Hosts};

const fn v4(address: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_octets(address), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// From IANA's special-purpose registry, with multicast.
const NON_PUBLIC_V4: [Ipv4Net; 13] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 3),
];

/// All that is outside this range is non-public, NAT64 and IPv4-compatible addresses included.
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
/// Protocol assignments (Teredo among them), documentation, and 6to4.
const NON_PUBLIC_V6: [Ipv6Net; 4] =
    [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x3fff, 0, 20), v6(0x2002, 0, 16)];

pub fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !NON_PUBLIC_V4.iter().any(|range| range.contains(&ip)),
        IpAddr::V6(ip) => {
            GLOBAL_UNICAST.contains(&ip) && !NON_PUBLIC_V6.iter().any(|range| range.contains(&ip))
        }
    }
}

/// Reads a CIDR, or a single address.
pub fn parse_network(typed: &str) -> Option<IpNet> {
    let network =
        typed.trim().parse::<IpNet>().or_else(|_| typed.trim().parse::<IpAddr>().map(IpNet::from));
    Some(network.ok()?.trunc())
}

/// An address that passed the check. The dialer connects to nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Vetted(SocketAddr);

impl Vetted {
    pub fn address(self) -> SocketAddr {
        self.0
    }
}

impl Permit<'_> {
    /// Checks one address of the permitted host.
    pub fn vet(&self, ip: IpAddr) -> Result<Vetted, Refusal> {
        let (ip, host) = (ip.to_canonical(), &self.target.host);
        let by_address = Authority { host: ip.into(), port: self.target.port };
        let groups = self.policy.index.groups(&by_address);
        let denial = self.policy.host_rules(&groups).find(|rule| {
            rule.effect == Effect::Deny && matches!(rule.scope.host.hosts, Hosts::Addresses(_))
        });
        if let Some(rule) = denial {
            let message = format!("{host} leads to an address that the policy denies");
            return Err(Reason::DeniedByRule.because(message).by(&rule.name));
        }
        let opted_in = self.policy.spec.allow_private.iter().any(|range| range.contains(&ip))
            || (host.as_str() == HOST_LOOPBACK && ip.is_loopback());
        if is_public(ip) || opted_in {
            return Ok(Vetted(SocketAddr::new(ip, self.target.port)));
        }
        let message = format!("{host} leads to an address that is not public");
        let (range, hint) = (IpNet::from(ip), self.policy.spec.hints.for_private);
        let fix = format!("add to the policy: allow_private: [\"{range}\"]{hint}");
        Err(Reason::PrivateAddress.because(message).fix(fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_global_unicast_addresses_are_public() {
        let is_public = |ip: &str| is_public(ip.parse::<IpAddr>().unwrap().to_canonical());
        let non_public = "0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.1 127.0.0.2 169.254.169.254 172.31.0.1 \
            192.0.0.8 192.168.1.1 198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fc00::1 \
            fd00:ec2::254 fe80::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 \
            64:ff9b:1::1 2002:a00:1::1 2001::1 2001:db8::1 100::1";
        for ip in non_public.split(' ') {
            assert!(!is_public(ip), "{ip}");
        }
        for ip in ["1.1.1.1", "100.128.0.1", "172.32.0.1", "223.255.255.1", "2606:4700::1"] {
            assert!(is_public(ip), "{ip}");
        }
    }
}
