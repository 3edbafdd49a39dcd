//! `--repo` and `--push` by GraphQL, with the built-in policies.

use http::Response;
use serde_json::{Value, json};

use super::{github, json_post};
use crate::harness::{Corporate, Origin, SECRET, Setup, Speaks, Standin, body};

const APP: &str = r#"repository(owner: "acme", name: "app")"#;

struct Forge {
    standin: Standin,
    origin: Origin,
    endpoint: (&'static str, &'static str),
    _corporate: Corporate,
}

impl Forge {
    async fn github(options: &[&str]) -> Self {
        let setup = Setup::new().env("GH_TOKEN", SECRET).args(&["-p", "github"]).args(options);
        Self::start(setup, ("api.github.com:443", "/graphql"), github::answer).await
    }

    async fn start(
        setup: Setup,
        endpoint: (&'static str, &'static str),
        answer: fn(&Value) -> Value,
    ) -> Self {
        let origin = Origin::replying(Speaks::Http2, move |seen| {
            Response::new(body(answer(&serde_json::from_slice(&seen.body).unwrap()).to_string()))
        })
        .await;
        let corporate = Corporate::before(&origin).await;
        let standin = setup.args(&["--upstream-proxy", &corporate.url()]).start().await;
        Self { standin, origin, endpoint, _corporate: corporate }
    }

    /// Gives the reply, if the request reached the forge.
    async fn send(&self, sent: Value) -> Option<String> {
        let earlier = self.origin.seen().len();
        let mut client = self.standin.client_of(self.endpoint.0, Speaks::Http1).await;
        let got = client.send_body(json_post(self.endpoint.1), sent.to_string()).await;
        let has_passed = self.origin.seen().len() > earlier;
        let expected = if has_passed { (200, "") } else { (403, "operation_not_allowed") };
        assert_eq!(got.outcome(), expected, "{sent}: {}", got.text());
        has_passed.then(|| got.text().to_owned())
    }

    async fn passes(&self, query: &str) -> bool {
        self.send(json!({ "query": query })).await.is_some()
    }

    async fn expect(&self, passes: bool, queries: &[&str]) {
        for query in queries {
            assert_eq!(self.passes(query).await, passes, "{query}");
        }
    }

    async fn may_comment_on(&self, id: &str) -> bool {
        let query =
            "mutation($input: AddCommentInput!) { addComment(input: $input) { __typename } }";
        let variables = json!({ "input": { "subjectId": id, "body": "Hello" } });
        self.send(json!({ "query": query, "variables": variables })).await.is_some()
    }
}

#[tokio::test]
async fn an_id_passes_once_its_repository_has_shown_it_and_still_after_a_reload() {
    let forge = Forge::github(&["--repo", "acme/app"]).await;
    assert!(!forge.may_comment_on("PR_app").await);
    let query = r#"{ r: repository(owner: "Acme", name: "App") { ...F } }
        fragment F on Repository { id all: pullRequests { nodes { key: id } } }"#;
    assert!(forge.passes(query).await && forge.may_comment_on("PR_app").await);

    // From a known id, from a mutation's reply, and from a batch.
    assert!(!forge.may_comment_on("IC_app").await && !forge.may_comment_on("PR_new").await);
    forge
        .expect(true, &[
            r#"{ node(id: "PR_app") { ... on PullRequest { comments { nodes { id } } } } }"#,
            r#"mutation { createPullRequest(input: { repositoryId: "R_app" }) { pullRequest { id } } }"#,
        ])
        .await;
    let second = format!("{{ {APP} {{ issue {{ id }} }} }}");
    forge.send(json!([{ "query": "{ viewer { id } }" }, { "query": second }])).await.unwrap();
    forge.standin.scratch().run(&["reload"]).await.success();
    for id in ["PR_app", "IC_app", "PR_new", "I_app"] {
        assert!(forge.may_comment_on(id).await, "{id}");
    }
    assert!(!forge.may_comment_on("U_agent").await);
}

#[tokio::test]
async fn no_id_is_learnt_from_another_repository_an_alias_or_text() {
    let forge = Forge::github(&["--repo", "acme/app"]).await;
    for selection in [
        "parent { id pullRequest { id } }",
        "pullRequest: parent { id }",
        "pullRequest { id: body body comments { nodes { body } } }",
        "pullRequest { repository: headRepository { id } }",
        "pullRequest { timelineItems { nodes { source { id } } } }",
        "pullRequest { ... on Issue { x: repository { id } } ... on PullRequest { x: headRepository { id } } }",
        "pullRequest { ... on Issue { id } ... on PullRequest { id: body } }",
    ] {
        let reply = forge.send(json!({ "query": format!("{{ {APP} {{ {selection} }} }}") })).await;
        assert!(reply.unwrap().contains("_other"), "{selection}");
    }
    let search = r#"{ search(query: "is:pr repo:acme/app") { nodes { id } } }"#;
    assert!(forge.send(json!({ "query": search })).await.unwrap().contains("PR_app"));
    for id in ["R_other", "PR_other", "I_other", "PR_app"] {
        assert!(!forge.may_comment_on(id).await, "{id}");
    }
}

#[tokio::test]
async fn under_repo_every_target_must_be_of_that_repository() {
    let forge = Forge::github(&["--repo", "acme/app"]).await;
    forge
        .expect(true, &[
            &format!("{{ {APP} {{ id issue {{ id }} pullRequest {{ id }} object {{ id }} }} }}"),
            r#"{ viewer { login } __type(name: "Issue") { name } rateLimit { remaining } }"#,
            r#"mutation { requestReviews(input: { pullRequestId: "PR_app", userIds: ["U_x"] }) { __typename } }"#,
            r#"mutation { createIssue(input: { repositoryId: "R_app", parentIssueId: null }) { __typename } }"#,
            r#"mutation { mergePullRequest(input: { pullRequestId: "PR_app" }) { __typename } }"#,
        ])
        .await;
    forge
        .expect(false, &[
            r#"{ repository(owner: "acme", name: "other") { id } }"#,
            r#"{ repository(owner: "acme/app") { id } }"#,
            r#"query($name: String = "other") { repository(owner: "acme", name: $name) { id } }"#,
            r#"{ nodes(ids: ["R_app", "R_other"]) { id } }"#,
            r#"{ resource(url: "https://github.com/acme/other", id: "R_app") { id } }"#,
            r#"{ relay { viewer { login } } }"#,
            r#"{ viewer { repositories { nodes { name } } } }"#,
            r#"{ user(login: "acme") { repository(name: "other") { id } } }"#,
            &format!("{{ {APP} {{ owner {{ repositories {{ nodes {{ id }} }} }} }} }}"),
            &format!("{{ {APP} {{ parent {{ object {{ id }} }} }} }}"),
            r#"{ search(query: "password") { nodes { id } } }"#,
            r#"{ search(query: "repo:acme/app REPO:acme/other") { nodes { id } } }"#,
            r#"{ search(query: "repo:acme/app OR password") { nodes { id } } }"#,
            r#"mutation { addComment(input: { body: "Hello" }) { __typename } }"#,
            r#"mutation { createIssue(input: { repositoryId: "R_app", parentIssueId: "I_other" }) { __typename } }"#,
            r#"mutation { addSubIssue(input: { issueId: "I_app", subIssueUrl: "https://github.com/acme/other/issues/3" }) { __typename } }"#,
            r#"mutation { a: closeIssue(input: { issueId: "I_app" }) { __typename } b: closeIssue(input: { issueId: "I_other" }) { __typename } }"#,
            r#"mutation { createCommitOnBranch(input: { branch: { repositoryNameWithOwner: "acme/other", branchName: "x" } }) { __typename } }"#,
            r#"mutation { updatePullRequestBranch(input: { pullRequestId: "PR_app" }) { __typename } }"#,
            r#"mutation { cloneTemplateRepository(input: { repositoryId: "R_app" }) { __typename } }"#,
            r#"mutation { createRepository(input: { name: "new" }) { __typename } }"#,
        ])
        .await;
    let query = r#"query($name: String = "app") { repository(owner: "acme", name: $name) { id } }"#;
    for variables in [json!({ "name": "other" }), json!(r#"{"name":"other"}"#)] {
        assert_eq!(forge.send(json!({ "query": query, "variables": variables })).await, None);
    }
}

#[tokio::test]
async fn under_push_only_a_branch_that_is_named_and_allowed_moves() {
    let mutation = |name: &str, input: &str| {
        format!("mutation {{ {name}(input: {{ {input} }}) {{ __typename }} }}")
    };
    let commit = |branch: &str| {
        mutation(
            "createCommitOnBranch",
            &format!(r#"branch: {{ repositoryNameWithOwner: "acme/app", {branch} }}"#),
        )
    };
    for options in [&["--push", "agent/**"][..], &["--push", "agent/**", "--repo", "acme/app"]] {
        let forge = Forge::github(options).await;
        forge
            .expect(
                true,
                &[
                    &format!("{{ {APP} {{ id defaultBranchRef {{ id }} pullRequest {{ id }} }} }}"),
                    &commit(r#"branchName: "agent/a/b""#),
                    &mutation("createRef", r#"repositoryId: "R_app", name: "refs/heads/agent/a""#),
                    &mutation(
                        "mergeBranch",
                        r#"repositoryId: "R_app", base: "agent/a", head: "main""#,
                    ),
                    &mutation("createPullRequest", r#"repositoryId: "R_app", baseRefName: "main""#),
                ],
            )
            .await;
        forge
            .expect(
                false,
                &[
                    &commit(r#"branchName: "main""#),
                    &commit(r#"branchName: "agent/../main""#),
                    &commit(r#"branchName: "agent/a", id: "REF_app""#),
                    &commit(""),
                    &mutation("createRef", r#"repositoryId: "R_app", name: "refs/tags/agent/a""#),
                    &mutation(
                        "mergeBranch",
                        r#"repositoryId: "R_app", base: "main", head: "agent/a""#,
                    ),
                    &mutation("updateRef", r#"refId: "REF_app""#),
                    &mutation("deleteRef", r#"refId: "REF_app""#),
                    &mutation("updateRefs", r#"repositoryId: "R_app""#),
                    &mutation("createLinkedBranch", r#"repositoryId: "R_app""#),
                    &mutation("updateRepository", r#"repositoryId: "R_app""#),
                    &mutation("createBranchProtectionRule", r#"repositoryId: "R_app""#),
                ],
            )
            .await;
        for name in [
            "mergePullRequest",
            "enablePullRequestAutoMerge",
            "enqueuePullRequest",
            "revertPullRequest",
            "updatePullRequestBranch",
        ] {
            forge.expect(false, &[&mutation(name, r#"pullRequestId: "PR_app""#)]).await;
        }
    }
}

#[tokio::test]
async fn gitlab_is_kept_to_its_project_and_branches() {
    let options = ["-p", "gitlab", "--repo", "acme/team/app", "--push", "agent/**"];
    let setup = Setup::new().env("GITLAB_TOKEN", SECRET).args(&options);
    let reply = |_: &Value| json!({ "data": { "project": { "mergeRequest": { "id": "gid://gitlab/MergeRequest/1" } } } });
    let forge = Forge::start(setup, ("gitlab.com:443", "/api/graphql"), reply).await;
    let commit = |project: &str, branch: &str| {
        format!(
            r#"mutation {{ commitCreate(input: {{ projectPath: "{project}", branch: "{branch}" }}) {{ errors }} }}"#
        )
    };
    forge
        .expect(true, &[
            r#"{ currentUser { username } project(fullPath: "acme/team/app") { mergeRequest(iid: "1") { id } } }"#,
            r#"{ mergeRequest(id: "gid://gitlab/MergeRequest/1") { title } }"#,
            &commit("acme/team/app", "agent/a"),
        ])
        .await;
    forge
        .expect(false, &[
            r#"{ project(fullPath: "acme/team") { id } }"#,
            r#"{ mergeRequest(id: "gid://gitlab/MergeRequest/2") { title } }"#,
            r#"{ projects { nodes { id } } }"#,
            &commit("acme/team/other", "agent/a"),
            &commit("acme/team/app", "main"),
            r#"mutation { mergeRequestAccept(input: { projectPath: "acme/team/app", iid: "1" }) { errors } }"#,
            r#"mutation { createNote(input: { noteableId: "gid://gitlab/MergeRequest/1", body: "/merge" }) { errors } }"#,
            r#"mutation { createSnippet(input: { projectPath: "acme/team/app" }) { errors } }"#,
        ])
        .await;
}
