//! The real Codex signs in by device code.

use base64::prelude::*;
use serde_json::json;

use super::{CLAIMS, REAL};
use crate::{
    minting::{form, reply},
    run::{
        machine::{Machine, User},
        upstream::Upstream,
    },
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Codex: .ci/agents runs it"]
async fn codex_signs_in_by_device_code_and_stores_only_placeholders() {
    let upstream = Upstream::open(|seen| match seen.uri.path() {
        "/api/accounts/deviceauth/usercode" => {
            reply(200, json!({ "device_auth_id": "mine", "user_code": "AB-12", "interval": "1" }))
        }
        "/api/accounts/deviceauth/token" => reply(
            200,
            json!({ "authorization_code": "good", "code_challenge": "c", "code_verifier": "v" }),
        ),
        "/oauth/token" if form(seen)["code"] == "good" => {
            let id = format!("e30.{}.{REAL}", BASE64_URL_SAFE_NO_PAD.encode(CLAIMS));
            let (access, refresh) = (format!("{REAL}-access"), format!("{REAL}-refresh"));
            reply(200, json!({ "access_token": access, "refresh_token": refresh, "id_token": id }))
        }
        _ => reply(404, json!({})),
    });
    let (upstream, machine) = (upstream.await, Machine::isolated(User::Ordinary));
    let flags = upstream.flags(&machine).join(" ");
    let codex = format!("standin agent codex --show /run/tools --show /run/node {flags} --");
    let shown = machine.bare(&format!("{codex} login --device-auth 2>&1")).success();
    assert!(shown.contains("AB-12") && shown.contains("Successfully logged in"), "{shown}");

    let stored = machine.bare("find ~ -path '*/.codex/auth.json' -exec cat {} +").success();
    assert!(stored.contains("standin_") && !stored.contains(REAL), "{stored}");
    let status = format!("{codex} login status 2>&1");
    assert!(machine.bare(&status).success().contains("Logged in using ChatGPT"));
    machine.bare("standin logout chatgpt").success();
    assert!(machine.bare(&status).stdout.contains("Not logged in"));
}
