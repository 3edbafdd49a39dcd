//! Targets for what is sent to a git forge.

use std::sync::LazyLock;

use clap::Parser;

use crate::{
    inspect::{
        BodyStart, Findings, Request,
        push::commands::{Commands, Flaw},
    },
    policy::{Action, Authority, Policy, Verdict},
    source::{Draft, Selection},
};

/// No start of a push is read otherwise than the whole, and a server as lenient as git's own finds
/// just the refs that were judged.
pub fn push_commands(input: &[u8]) -> bool {
    let whole = Commands::parse(input, true);
    let start = Commands::parse(&input[..input.len() * 3 / 4], false);
    assert!(start == Err(Flaw::Unfinished) || start == whole);
    let Some(commands) = whole.ok().filter(|commands| !commands.is_signed) else { return false };
    let (mut rest, mut names) = (input, Vec::new());
    let length = |rest: &[u8]| usize::from_str_radix(str::from_utf8(&rest[..4]).ok()?, 16).ok();
    while let Some(length @ 4..) = length(rest) {
        let line = String::from_utf8_lossy(&rest[4..length]);
        let command = line.split(['\0', '\n']).next().unwrap_or_default();
        names.extend(command.splitn(3, ' ').nth(2).map(str::to_owned));
        rest = &rest[length..];
    }
    assert!(commands.updates.iter().map(|update| &update.name).eq(&names));
    true
}

#[derive(Parser)]
struct Narrowed {
    #[command(flatten)]
    selection: Selection,
}

/// The input is a target, a line break and a body. A PUT that passes is for the one repository, and
/// if it writes a file, its JSON names an allowed branch.
pub fn forge_call(input: &[u8]) -> bool {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| {
        let Narrowed { selection } =
            Narrowed::parse_from(["", "-pgithub", "--repo=a/b", "--push=x/*"]);
        Policy::new(Draft::load(&selection, &|_| None).spec(&selection))
    });
    let (target, sent) = input.split_at(memchr::memchr(b'\n', input).unwrap_or(input.len()));
    let request = http::Request::put(target).header("authorization", "key").body(());
    let Ok((head, ())) = request.map(http::Request::into_parts) else { return false };
    let request = Request { head, tls: true, is_websocket: false };
    let api = Authority::parse("api.github.com", Some(443)).expect("the host is valid");
    let Verdict::Allow(permit) = POLICY.decide(&api, Action::request(&request.head, true, false))
    else {
        return false;
    };
    let body = BodyStart { bytes: sent.to_vec().into(), is_whole: true, declared: None };
    if Findings::default().judge(permit.limits(), &request, &body, &<_>::default()).is_err() {
        return false;
    }
    let path = percent_encoding::percent_decode_str(request.head.uri.path()).decode_utf8_lossy();
    let path = path.to_ascii_lowercase().replacen("/b.git/", "/b/", 1);
    assert!(path.starts_with("/repos/a/b/") && !path.contains("/../"));
    if path.starts_with("/repos/a/b/contents") {
        type Object<'a> = std::collections::HashMap<String, &'a serde_json::value::RawValue>;
        let object: Object<'_> = serde_json::from_slice(sent).expect("what passes is JSON");
        let branch: String = serde_json::from_str(object["branch"].get()).expect("it is text");
        assert!(branch.starts_with("x/"));
    }
    true
}
