//! Under `standin agent`, with curl in the agent's place.

use super::*;
use crate::run::{
    machine::{KEY, Machine, User},
    upstream::Upstream,
};

/// Sends each argument as a call, and prints what became of it.
const PROFILE: &str = r#"
include: [anthropic]
agent:
  command:
    - sh
    - -c
    - for call; do curl -s -o /dev/null -w '%{http_code} ' -H "x-api-key:$ANTHROPIC_API_KEY"
      -H content-type:application/json -d "$call" https://api.anthropic.com/v1/messages; done
    - sh
"#;

/// The statuses, and what standin said.
fn session(
    machine: &Machine,
    upstream: &Upstream,
    flags: &str,
    calls: &[Value],
) -> (String, String) {
    machine.write("../coder.yaml", PROFILE);
    let calls: Vec<_> = calls.iter().map(|call| format!("'{call}'")).collect();
    let (upstream, calls) = (upstream.flags(machine).join(" "), calls.join(" "));
    let ran = machine.bare(&format!(
        "ANTHROPIC_API_KEY={KEY} standin agent ../coder.yaml --no-packages {upstream} {flags} -- {calls}"
    ));
    (ran.stdout, ran.stderr)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_that_reaches_out_is_refused_until_the_fix_is_followed() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::replying(answer).await);
    let source = json!({ "type": "url", "url": "https://elsewhere.example/" });
    let calls = [
        json!({ "model": "a", "tools": [{ "type": "web_fetch_20250910", "name": "web_fetch" }] }),
        json!({ "model": "a", "mcp_servers": [source] }),
        json!({ "model": "a", "messages": [{ "content": [{ "type": "image", "source": source }] }] }),
        json!({ "model": "a", "tools": [{ "type": "web_search_20250305" }] }),
        prompt(),
    ];
    let (statuses, said) = session(&machine, &upstream, "", &calls);
    assert_eq!(statuses, "400 400 400 200 200 ", "{said}");

    let fix = said.lines().find(|line| line.contains("allow: [\"web_fetch")).expect(&said);
    machine.write("../tools.yaml", &fix[fix.find("allow: [{").unwrap()..]);
    let (statuses, said) = session(&machine, &upstream, "-p ../tools.yaml", &calls);
    assert_eq!(statuses, "200 400 400 200 200 ", "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_with_a_period_holds_from_one_session_to_the_next() {
    let (machine, upstream) = (Machine::new(User::Ordinary), Upstream::replying(answer).await);
    let twice = |flags| session(&machine, &upstream, flags, &[prompt(), prompt()]);
    assert_eq!(twice("--budget 300tokens/month").0, "200 200 ");
    let (statuses, said) = twice("--budget 300tokens/month");
    assert_eq!(statuses, "200 400 ");
    assert!(said.contains("raise --budget, or wait"), "{said}");
    assert_eq!(twice("--budget 300tokens").0, "200 200 ");
}
