//! Targets for the protocols that standin reads besides HTTP.

use serde_json::Value;

use crate::{
    inspect::{BodyStart, Findings, Request},
    policy::{Effect, HostPattern, NameRules, Ports, Protocol, Rule},
    tls::hello::{self, Hello},
};

/// The verdict on a TLS greeting does not depend on how much of what follows has arrived, and a
/// name is one that the client sent.
pub fn server_name(input: &[u8]) -> bool {
    let whole = hello::read(input);
    let start = hello::read(&input[..input.len() * 3 / 4]);
    assert!(start == Hello::Incomplete || start == whole);
    let Hello::Named(Some(host)) = &whole else { return false };
    assert_eq!(hello::read(&[input, b"\x17\x03\x03\x00\x01x"].concat()), whole);
    // The name may be spread over several records, but its letters come in order.
    let mut sent = input.iter().map(u8::to_ascii_lowercase);
    assert!(host.as_str().bytes().all(|letter| sent.any(|byte| byte == letter)));
    true
}

/// The stub answers only queries, under their own id, and only with the proxy's or loopback's address.
#[cfg(target_os = "linux")]
pub fn dns_stub(input: &[u8]) -> bool {
    use simple_dns::{Packet, PacketFlag, rdata::RData};

    let address = std::net::Ipv4Addr::new(198, 18, 0, 1);
    let Some(reply) = crate::sandbox::linux::dns::answer(input, |_| address) else { return false };
    assert!(reply[..2] == input[..2] && input[2] & 0x80 == 0);
    let reply = Packet::parse(&reply).expect("the reply is well formed");
    assert!(reply.has_flags(PacketFlag::RESPONSE) && reply.answers.len() <= 1);
    let ours = [RData::A(address.into()), RData::A(std::net::Ipv4Addr::LOCALHOST.into())];
    assert!(reply.answers.iter().all(|answer| ours.contains(&answer.rdata)));
    true
}

/// A body that passes calls no refused tool, even for a server that ignores the case of keys.
pub fn mcp_body(input: &[u8]) -> bool {
    let tools = NameRules::new(Protocol::Mcp, [&["list_*".into()], &[], &["*_keys".into()]]);
    let name_rules = vec![tools.expect("the patterns are valid").into()];
    let host = HostPattern::parse("**", &Ports::any()).expect("the pattern is valid");
    let rule = Rule { name_rules, ..Rule::new(Effect::Allow, host.into()) };
    let request =
        Request { head: http::Request::new(()).into_parts().0, tls: true, is_websocket: false };
    let body = BodyStart { bytes: input.to_vec().into(), is_whole: true, declared: None };
    if input.is_empty()
        || Findings::default().judge(&[&rule], &request, &body, &<_>::default()).is_err()
    {
        return false;
    }
    fn members<'a>(value: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
        value
            .as_object()
            .into_iter()
            .flatten()
            .filter(move |(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value)
    }
    let body: Value = serde_json::from_slice(input).expect("what passes is JSON");
    for message in body.as_array().map_or(std::slice::from_ref(&body), Vec::as_slice) {
        if members(message, "method").any(|method| method == "tools/call") {
            let names: Vec<_> =
                members(message, "params").flat_map(|params| members(params, "name")).collect();
            assert!(
                matches!(names[..], [Value::String(name)] if name.starts_with("list_") && !name.ends_with("_keys"))
            );
        }
    }
    true
}
