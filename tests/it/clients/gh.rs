//! A day's work with `gh`, under `--repo` and `--push`, and under `--read-only`.

use http::Response;
use serde_json::{Value, json};

use super::{Lab, has_real_key, typed};
use crate::{
    git,
    graphql::github,
    harness::{Body, Origin, Ran, SECRET, Scratch, Seen, Setup, Speaks, body},
};

const LOGS: &str = "https://productionresultssa3.blob.core.windows.net/actions-results";
/// A zip archive of no files, after which gh asks for each job's own log.
const NO_FILES: [u8; 22] = *b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

fn reply(server: &Scratch, seen: &Seen) -> Response<Body> {
    let json = |value: Value| typed("application/json", body(value.to_string()));
    let status = |code: u16| Response::builder().status(code);
    let moved =
        |to: &str| status(302).header("location", format!("{LOGS}/{to}")).body(body("")).unwrap();
    let job = json!({ "id": 6, "run_id": 5, "name": "unit", "status": "completed", "conclusion": "success" });
    let run = json!({
        "id": 5, "workflow_id": 4, "status": "completed", "conclusion": "success", "display_title": "Mend the build",
        "jobs_url": "https://api.github.com/repos/acme/app/actions/runs/5/jobs",
    });
    let workflow = json!({ "id": 4, "name": "CI" });
    match seen.uri.path() {
        "/actions-results/run" => typed("application/zip", body(NO_FILES.to_vec())),
        "/actions-results/job" => typed("text/plain", body("12 tests passed\n")),
        path if path.contains(".git/") => git::backend(server, seen),
        _ if !has_real_key(seen) => status(401).body(body("")).unwrap(),
        "/graphql" => json(github::answer(&serde_json::from_slice(&seen.body).unwrap())),
        "/repos/acme/app/pulls/7" => typed("text/plain", body("diff --git a/mended b/mended\n")),
        "/repos/acme/app/actions/runs" => json(json!({ "workflow_runs": [run] })),
        "/repos/acme/app/actions/runs/5" => json(run),
        "/repos/acme/app/actions/runs/5/jobs" => json(json!({ "jobs": [job] })),
        "/repos/acme/app/actions/runs/5/logs" => moved("run"),
        "/repos/acme/app/actions/jobs/6/logs" => moved("job"),
        "/repos/acme/app/actions/workflows" => json(json!({ "workflows": [workflow] })),
        "/repos/acme/app/actions/workflows/4" => json(workflow),
        _ => status(404).body(body("")).unwrap(),
    }
}

async fn github(options: &[&str]) -> Lab {
    let server = Scratch::new();
    let script = "git init -q -b main seed
        git -C seed -c user.name=agent -c user.email=agent@example.com commit -q --allow-empty -m first
        git clone -q --bare seed acme/app.git";
    Ran::of(server.command("sh").args(["-ec", script])).await.success();
    let origin = Origin::replying(Speaks::Http2, move |seen| reply(&server, seen)).await;
    Lab::start(Setup::new().env("GH_TOKEN", SECRET).args(&["-p", "github"]).args(options), origin)
        .await
}

impl Lab {
    async fn prints(&self, script: &str, wanted: &str) {
        // gh reports a random few of its commands to a host that is refused.
        let ran = self.run("", &format!("export GH_TELEMETRY=false\n{script}")).await;
        let shown = format!("{}{}", ran.stdout, ran.stderr);
        assert!(ran.status == Some(0) && shown.contains(wanted), "{script}\n{shown}");
    }

    async fn is_refused(&self, script: &str, wanted: &str) {
        let ran = self.run("", script).await;
        assert!(ran.status != Some(0) && ran.stderr.contains(wanted), "{script}\n{ran:?}");
    }

    fn mutations(&self) -> usize {
        let is_mutation = |seen: &&Seen| String::from_utf8_lossy(&seen.body).contains("mutation ");
        self.origin.seen().iter().filter(is_mutation).count()
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn gh_works_on_the_one_repository_and_on_no_other() {
    let lab = github(&["--repo", "acme/app", "--push", "agent/**"]).await;
    // It is a fork, and its private parent is not among the repositories.
    let branch =
        "gh repo clone acme/app --no-upstream -- --quiet && cd app && git switch -c agent/new
        git -c user.name=agent -c user.email=agent@example.com commit -q --allow-empty -m second
        git push -u origin HEAD";
    lab.prints(branch, "new branch").await;
    for (command, wanted) in [
        (
            "pr create --title Title --body Body --label bug --assignee @me --reviewer agent",
            "/pull/8",
        ),
        ("pr list", "Mend the build"),
        ("pr list --search 'mend in:title' --author @me", "Mend the build"),
        ("pr status", "Mend the build"),
        ("pr view 7", "Mend the build"),
        ("pr view 7 --comments", "author:\tagent"),
        ("pr diff 7", "a/mended"),
        ("pr comment 7 --body Done", "#issuecomment-1"),
        ("pr comment 7 --body Again --edit-last", ""),
        ("pr edit 7 --title Mend --add-label bug", "/pull/7"),
        ("pr review 7 --comment --body Good", ""),
        ("pr checks 7", "unit\tpass"),
        ("run list", "Mend the build"),
        ("run view 5 --log", "12 tests passed"),
        ("issue list", "It is broken"),
        ("issue view 3", "It is broken"),
        ("issue create --title Title --body Body --label bug", "/issues/3"),
        ("issue close 3 --comment Mended", "Closed"),
        ("repo view --json name", "app"),
    ] {
        lab.prints(&format!("cd app && gh {command}"), wanted).await;
    }
    let audit = lab.standin.audit(1).await;
    assert!(audit.iter().all(|line| line["decision"] == "allow"), "{audit:#?}");

    let earlier = lab.mutations();
    let by_id = r#"api graphql -f query='mutation { closeIssue(input: {issueId: "I_other"}) { __typename } }'"#;
    for (command, wanted) in [
        ("pr merge 7 --merge", "mutation.mergePullRequest"),
        ("pr comment 7 --repo acme/other --body Hello", "names the repository \"acme/other\""),
        ("issue create --repo acme/other --title Title --body Body", "works only for acme/app"),
        ("repo archive --yes", "(operation_not_allowed)"),
        (by_id, "an id that no GraphQL reply has shown"),
    ] {
        lab.is_refused(&format!("cd app && gh {command}"), wanted).await;
    }
    assert!(earlier > 0 && lab.mutations() == earlier);
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn gh_lists_and_views_under_read_only() {
    let lab = github(&["--read-only"]).await;
    lab.prints("gh pr list --repo acme/app", "Mend the build").await;
    lab.prints("gh pr checks 7 --repo acme/app", "unit\tpass").await;
    lab.is_refused("gh pr comment 7 --repo acme/app --body Hello", "refused in read-only mode")
        .await;
    assert_eq!(lab.mutations(), 0);
}
