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
    crush AWS_BEARER_TOKEN_BEDROCK bedrock-runtime.us-west-2.amazonaws.com/model/m/count-tokens authorization
    crush AWS_BEARER_TOKEN_BEDROCK bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages x-api-key
    crush MINIMAX_API_KEY api.minimaxi.com/anthropic/v1/messages x-api-key
    crush OPENROUTER_API_KEY openrouter.ai/api/v1/messages x-api-key
    crush SYNTHETIC_API_KEY api.synthetic.new/anthropic/v1/messages x-api-key
    crush VERCEL_API_KEY ai-gateway.vercel.sh/v1/messages x-api-key
    crush VERCEL_API_KEY ai-gateway.vercel.sh/v3/ai/language-model authorization
    crush ZAI_API_KEY api.z.ai/api/anthropic/v1/messages x-api-key
    claude CLAUDE_CODE_OAUTH_TOKEN api.anthropic.com/v1/messages authorization
    codex CODEX_API_KEY api.openai.com/v1/responses authorization
    deepseek DEEPSEEK_API_KEY api.deepseek.com/v1/chat/completions authorization
    github GH_TOKEN github.com/acme/app.git/git-upload-pack authorization
    deepseek DEEPSEEK_API_KEY api.deepseek.com/anthropic/v1/messages x-api-key
    github GH_TOKEN github.com/acme/app.git/info/lfs/objects/batch authorization
    gitlab GITLAB_TOKEN gitlab.com/acme/team/app.git/info/lfs/objects/batch authorization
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
    let mut listed = objects(&setup.scratch.run(&["policies", "--json"]).await.success());
    // It has no file, and no secret of its own.
    listed.remove(listed.iter().position(|policy| policy["name"] == "packages").unwrap());
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/policies")).unwrap();
    assert_eq!(listed.len(), files.flatten().filter(|entry| entry.path().is_file()).count());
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
    assert!(Setup::new().args(&["-p", "groq"]).refused().await.contains("export GROQ_API_KEY"));
    let misspelt = Setup::new().scratch.run(&["policies", "githbu"]).await.failure(2);
    assert!(misspelt.contains("did you mean `github`?"));
}

#[tokio::test]
async fn a_key_is_found_under_each_name_that_clients_use_but_a_general_one_only_if_asked_for() {
    const GEMINI: &str = "generativelanguage.googleapis.com";
    const AZURE: &str = "mine.openai.azure.com";
    let check = async |policy, variables: &str| {
        let named = variables.split(' ').map(|pair| pair.split_once('=').unwrap_or((pair, "key")));
        let setup = named.fold(Setup::new(), |setup, (name, value)| setup.env(name, value));
        Ran::of(setup.command("check").args(["--listen", "0", "-p", policy])).await
    };
    for (policy, variables, host) in [
        ("auto", "AI_GATEWAY_API_KEY", "ai-gateway.vercel.sh"),
        ("auto", "AZURE_API_KEY AZURE_RESOURCE_NAME=mine", AZURE),
        ("auto", "AZURE_OPENAI_API_KEY AZURE_OPENAI_ENDPOINT=https://mine.openai.azure.com", AZURE),
        ("auto", "GOOGLE_GENERATIVE_AI_API_KEY", GEMINI),
        ("auto", "IOINTELLIGENCE_API_KEY", "api.intelligence.io.solutions"),
        ("auto", "ZHIPU_API_KEY", "api.z.ai"),
        ("google", "GEMINI_API_KEY", GEMINI),
        ("google", "GOOGLE_API_KEY", GEMINI),
    ] {
        let said = check(policy, variables).await.success();
        assert!(said.contains(&format!("goes to {host}")), "{said}");
    }
    let said = check("auto", "GROQ_API_KEY GOOGLE_API_KEY ANTHROPIC_AUTH_TOKEN").await.success();
    assert_eq!(said.matches(" goes to ").count(), 1, "{said}");
}

#[tokio::test]
async fn a_file_may_use_a_variable_or_host_that_a_built_in_policy_also_names() {
    let policy = "
        include: [github, google, zai]
        credentials:
          - { service: maps, env: GOOGLE_API_KEY, inject: [maps.example] }
          - { service: bigmodel, env: ZHIPU_API_KEY, inject: [bigmodel.example] }
          - { service: store, env: API_KEY, inject: [github-cloud.s3.amazonaws.com] }";
    let keys = ["GH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY", "ZAI_API_KEY", "ZHIPU_API_KEY"];
    let setup = keys.iter().fold(Setup::policy(policy), |setup, key| setup.env(key, &key_in(key)));
    let said = Ran::of(setup.command("check").args(["--listen", "0"])).await.success();
    let readers = |key| said.lines().filter(|line| line.contains(key)).collect::<String>();
    assert!(!readers("GOOGLE_API_KEY").contains("googleapis"), "{said}");
    assert!(!readers("ZHIPU_API_KEY").contains("z.ai"), "{said}");
}

#[tokio::test]
async fn storage_hosts_are_open_only_where_the_provider_owns_them() {
    let scratch = crate::harness::Scratch::new();
    for (status, policy, method, url) in [
        (0, "github", "GET", "productionresultssa19.blob.core.windows.net/actions-results/log"),
        (1, "github", "PUT", "productionresultssa19.blob.core.windows.net/actions-results/log"),
        (1, "github", "GET", "productionresultssa77.blob.core.windows.net/actions-results/log"),
        (0, "github", "GET", "results-receiver.actions.githubusercontent.com/rest/runs/1/logs"),
        (0, "github", "PUT", "github-cloud.s3.amazonaws.com/alambic/media/1/ab"),
        (1, "github", "POST", "github-cloud.s3.amazonaws.com/"),
        (1, "github", "GET", "theirs.s3.amazonaws.com/alambic/media/1/ab"),
        (1, "github", "POST", "lfs.github.com/acme/app/objects/batch"),
        (0, "bedrock", "GET", "bedrock.ap-south-1.amazonaws.com/inference-profiles"),
        (1, "bedrock", "POST", "bedrock.ap-south-1.amazonaws.com/inference-profiles"),
        (1, "bedrock", "POST", "bedrock-runtime.s3.amazonaws.com/model/m/invoke"),
    ] {
        let ran = scratch.run(&["explain", "-p", policy, method, &format!("https://{url}")]).await;
        assert_eq!(ran.status, Some(status), "{method} {url}: {ran:?}");
    }
}
