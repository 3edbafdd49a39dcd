//! The built-in policies.

use super::objects;
use crate::harness::{Corporate, Origin, Ran, Setup, Speaks, post};

/// A policy, a variable, a model call or fetch, and the header in which clients send the key.
const CALLS: &str = "
    crush ANTHROPIC_API_KEY api.anthropic.com/v1/messages x-api-key
    crush AWS_BEARER_TOKEN_BEDROCK bedrock-runtime.eu-west-1.amazonaws.com/model/m/invoke authorization
    crush AZURE_OPENAI_API_KEY mine.openai.azure.com/openai/v1/responses api-key
    crush CEREBRAS_API_KEY api.cerebras.ai/v1/chat/completions authorization
    crush GEMINI_API_KEY generativelanguage.googleapis.com/v1beta/models/m:generateContent x-goog-api-key
    crush GROQ_API_KEY api.groq.com/openai/v1/chat/completions authorization
    crush HF_TOKEN router.huggingface.co/v1/chat/completions authorization
    crush IONET_API_KEY api.intelligence.io.solutions/api/v1/chat/completions authorization
    crush MINIMAX_API_KEY api.minimax.io/anthropic/v1/messages authorization
    crush MISTRAL_API_KEY api.mistral.ai/v1/chat/completions authorization
    crush OPENAI_API_KEY api.openai.com/v1/responses authorization
    crush OPENROUTER_API_KEY openrouter.ai/api/v1/chat/completions authorization
    crush SYNTHETIC_API_KEY api.synthetic.new/openai/v1/chat/completions authorization
    crush VERCEL_API_KEY ai-gateway.vercel.sh/v1/chat/completions authorization
    crush ZAI_API_KEY api.z.ai/api/coding/paas/v4/chat/completions authorization
    claude CLAUDE_CODE_OAUTH_TOKEN api.anthropic.com/v1/messages authorization
    codex CODEX_API_KEY api.openai.com/v1/responses authorization
    deepseek DEEPSEEK_API_KEY api.deepseek.com/v1/chat/completions authorization
    github GH_TOKEN github.com/acme/app.git/git-upload-pack authorization
    gitlab GITLAB_TOKEN gitlab.com/acme/team/app.git/git-upload-pack private-token
    krutrim KRUTRIM_API_KEY cloud.olakrutrim.com/v1/chat/completions authorization
    xai XAI_API_KEY api.x.ai/v1/responses authorization";

fn calls() -> impl Iterator<Item = [&'static str; 4]> {
    CALLS.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).try_into().unwrap())
}

fn key_in(variable: &str) -> String {
    format!("secret-of-{}", variable.replace("CODEX", "OPENAI"))
}

fn with_every_key() -> Setup {
    let others = ["LINEAR_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let setup = Setup::new().env("AZURE_OPENAI_API_ENDPOINT", "https://mine.openai.azure.com/");
    let variables = calls().map(|[_, variable, ..]| variable).chain(others);
    variables.fold(setup, |setup, variable| setup.env(variable, &key_in(variable)))
}

#[tokio::test]
async fn each_key_reaches_its_host_even_read_only_and_nothing_else_is_written() {
    let origin = Origin::start(Speaks::Http1).await;
    let corporate = Corporate::before(&origin).await;
    let setup = calls().fold(with_every_key(), |setup, [policy, ..]| setup.args(&["-p", policy]));
    let standin = setup.args(&["--read-only", "--upstream-proxy", &corporate.url()]).start().await;
    for [_, variable, url, header] in calls() {
        let (host, path) = url.split_at(url.find('/').unwrap());
        let scheme = if header == "authorization" { "Bearer " } else { "" };
        let sent = format!("{scheme}{}", standin.variable(variable).unwrap());
        let mut client = standin.client_of(&format!("{host}:443"), Speaks::Http1).await;
        assert_eq!(
            client.send(post(path).header(header, &sent)).await.outcome(),
            (200, ""),
            "{url}"
        );
        assert_eq!(origin.last().header(header).unwrap(), format!("{scheme}{}", key_in(variable)));
        let write = post("/acme/app.git/git-receive-pack").header(header, &sent);
        assert_eq!(client.send(write).await.outcome(), (403, "read_only"), "{url}");
    }
    let helpers = standin.shared("env").matches("=credential.https://github.com.helper\n").count();
    assert_eq!(helpers, 2, "one to drop the user's helpers, and ours");
    let mut other_tenant = standin.client_of("theirs.openai.azure.com:443", Speaks::Http1).await;
    assert_eq!(other_tenant.send(post("/")).await.outcome(), (403, "host_not_allowed"));
}

#[tokio::test]
async fn each_passes_check_is_documented_and_prints_a_copy_that_means_the_same() {
    let setup = with_every_key().args(&["--listen", "0"]);
    let listed = objects(&setup.scratch.run(&["policies", "--json"]).await.success());
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/policies")).unwrap();
    assert_eq!(listed.len(), files.count());
    let check = async |policy| {
        let said = Ran::of(setup.command("check").args(["-p", policy])).await.success();
        assert!(said.starts_with("secret "), "{said}");
        said
    };
    for name in listed.iter().map(|policy| policy["name"].as_str().unwrap()) {
        setup.scratch.write("copy.yaml", setup.scratch.run(&["policies", name]).await.success());
        assert_eq!(check(name).await, check("copy.yaml").await);
        assert!(
            include_str!("../../../docs/built-in-policies.md").contains(&format!("| `{name}` |")),
            "{name}"
        );
    }
}

#[tokio::test]
async fn one_key_is_enough_and_services_keeps_only_those_named() {
    let secrets = async |setup: Setup| {
        let said = Ran::of(setup.command("check").args(["--listen", "0"])).await.success();
        let found = said.lines().filter(|line| line.contains(" goes to "));
        found.map(|line| line.split(' ').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(secrets(Setup::new().env("ZAI_API_KEY", "k").args(&["-p", "crush"])).await, ["zai"]);
    assert_eq!(
        secrets(with_every_key().args(&["--services", "groq, Claude"])).await,
        ["claude", "groq"]
    );
    assert!(Setup::new().args(&["-p", "github"]).refused().await.contains("export GH_TOKEN"));
    let misspelt = Setup::new().scratch.run(&["policies", "githbu"]).await.failure(2);
    assert!(misspelt.contains("did you mean `github`?"));
}
