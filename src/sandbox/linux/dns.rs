//! The sandbox's resolver. It asks nobody: every name is at an address inside the sandbox, so a query
//! can carry nothing out, and a client that ignores the proxy variables arrives all the same.

use std::net::Ipv4Addr;

use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord, TYPE, rdata::RData};

use crate::policy::Host;

const TTL_SECONDS: u32 = 60;

/// Other types of query get an empty answer, since silence costs the client 15 s for AAAA.
pub fn answer(query: &[u8], address_of: impl FnOnce(&Host) -> Ipv4Addr) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;

    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match Host::parse(&question.qname.to_string()) {
        _ if question.qtype != TYPE::A.into() => {}
        Ok(name) if name.ip().is_none() => {
            let is_localhost = name.known_ip().is_some();
            let address = if is_localhost { Ipv4Addr::LOCALHOST } else { address_of(&name) };
            let (name, data) = (question.qname.clone(), RData::A(address.into()));
            reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, data));
        }
        // No rule could name it.
        _ => *reply.rcode_mut() = RCODE::NameError,
    }
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use simple_dns::{Name, Question};

    use super::*;

    const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        let name = Name::new(name).unwrap();
        query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
        query.build_bytes_vec().unwrap()
    }

    #[test]
    fn every_name_is_at_an_address_inside() {
        for (name, kind, expected) in [
            ("api.example", TYPE::A, Some(ADDRESS)),
            ("app.LocalHost", TYPE::A, Some(Ipv4Addr::LOCALHOST)),
            ("api.example", TYPE::AAAA, None),
            ("api.example", TYPE::TXT, None),
        ] {
            let reply = answer(&query(name, kind), |_| ADDRESS).unwrap();
            let reply = Packet::parse(&reply).unwrap();
            assert_eq!((reply.id(), reply.rcode()), (7, RCODE::NoError));
            let found = reply.answers.first().map(|record| record.rdata.clone());
            assert_eq!(found, expected.map(|address| RData::A(address.into())), "{name}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_query_gets_a_valid_reply_or_none(
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        ) {
            let mut query = query("api.example", TYPE::A);
            for (index, byte) in damage {
                *index.get_mut(&mut query) = byte;
            }
            if let Some(reply) = answer(&query, |_| ADDRESS) {
                prop_assert!(Packet::parse(&reply).is_ok());
            }
        }
    }
}
