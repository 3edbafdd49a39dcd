//! Minted tokens that were answered with 401, as a revoked one is (RFC 6750 3.1).
//!
//! The sandbox can bring a 401 about at will. So only a few tokens are given up within a token's
//! life, which bounds the calls to the provider, and keeps every token that may still be good among
//! the few that the mask remembers.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use http::request::Parts;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use zeroize::Zeroizing;

use super::location::Material;

/// How long after the last one another token may be given up, by how many have yet to expire.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::ZERO, Duration::from_secs(30), Duration::from_secs(600)];

#[derive(Default)]
pub struct Rejected {
    expiries: Vec<SystemTime>,
    last: Option<(Arc<Material>, SystemTime)>,
}

impl Rejected {
    /// Counts the token as given up, if the bound has room for it.
    pub fn admit(&mut self, token: &Arc<Material>, expires: SystemTime, now: SystemTime) -> bool {
        self.expiries.retain(|expires| *expires > now);
        let since = self.last.as_ref().and_then(|(_, at)| now.duration_since(*at).ok());
        let pause = PAUSES.get(self.expiries.len());
        let has_room = pause.is_some_and(|pause| since.unwrap_or_default() >= *pause);
        if has_room {
            self.expiries.push(expires);
            self.last = Some((token.clone(), now));
        }
        has_room
    }

    pub fn last(&self) -> Option<Arc<Material>> {
        self.last.as_ref().map(|(token, _)| token.clone())
    }
}

/// Whether the swap put this very token on the request, and not an earlier one or none.
pub fn carries(head: &Parts, token: &Material) -> bool {
    let Material::Text(token) = token else { return false };
    let is_in = |text: &[u8]| memmem::find(text, token.expose_secret().as_bytes()).is_some();
    let in_header = |value: &[u8]| {
        let basic =
            value.strip_prefix(b"Basic ").and_then(|rest| BASE64_STANDARD.decode(rest).ok());
        is_in(value) || basic.is_some_and(|pair| is_in(&Zeroizing::new(pair)))
    };
    let target = percent_decode_str(head.uri.path_and_query().map_or("", |it| it.as_str()));
    head.headers.values().any(|value| in_header(value.as_bytes()))
        || is_in(&Zeroizing::new(target.collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_401_every_second_gives_up_four_tokens_in_the_life_of_one() {
        let (mut rejected, token) = (Rejected::default(), Arc::new(Material::Text("t".into())));
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let given_up: Vec<_> =
            (0..4000).filter(|&now| rejected.admit(&token, at(now + 3600), at(now))).collect();
        assert_eq!(given_up, [0, 1, 31, 631, 3600, 3631]);
    }

    #[test]
    fn a_token_is_found_wherever_the_swap_puts_it() {
        let basic = format!("Basic {}", BASE64_STANDARD.encode("git:new/token"));
        for (target, header, expected) in [
            ("/", "Bearer new/token", true),
            ("/", &basic, true),
            ("/?key=new%2Ftoken", "", true),
            ("/?key=old%2Ftoken", "Bearer old/token", false),
        ] {
            let request = http::Request::get(target).header("authorization", header).body(());
            let head = request.unwrap().into_parts().0;
            assert_eq!(carries(&head, &Material::Text("new/token".into())), expected, "{head:?}");
        }
    }
}
