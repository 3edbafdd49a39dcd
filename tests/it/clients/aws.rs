//! boto3 and the AWS CLI sign with made-up keys, and a mock verifies standin's new signature.

mod services;
mod sigv4;

use http::Response;
use parking_lot::Mutex;

use self::{services::Services, sigv4::KEY_ID};
use super::{Lab, REASON};
use crate::harness::{Origin, Ran, SECRET, Setup, Speaks, body};

const BEDROCK: &str = "bedrock-runtime.eu-west-1.amazonaws.com";
const TOKEN: &str = "made/up+session=token";

fn policy(more: &str) -> Setup {
    Setup::policy(&format!(
        "credentials:
           - service: aws
             aws: {{ services: [bedrock, s3], {more} }}
             inject: [{BEDROCK}, bucket.s3.eu-west-1.amazonaws.com]"
    ))
}

fn with_keys(secret: &str) -> Setup {
    policy("").env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", secret)
}

impl Lab {
    async fn verifying(setup: Setup, speaks: Speaks, token: Option<&'static str>) -> Self {
        let services = Mutex::new(Services::default());
        let origin = Origin::replying(speaks, move |seen| match sigv4::verify(seen, token) {
            Some(()) => services.lock().answer(seen),
            None => Response::builder().status(403).body(body("SignatureDoesNotMatch")).unwrap(),
        });
        Self::start(setup, origin.await).await
    }

    async fn boto3(&self, call: &str) -> Ran {
        self.run("", &format!(r#"python3.13 "$programs/amazon.py" {call}"#)).await
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn bedrock_takes_a_colon_in_the_model_and_streams_its_reply() {
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let lab = Lab::verifying(with_keys(SECRET), speaks, None).await;
        lab.boto3("stream").await.success();
        assert_eq!(lab.origin.seen()[1].target(), "/model/anthropic.claude-mock-v1%3A0/invoke");
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn s3_puts_gets_and_lists_odd_keys_with_a_session_token() {
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let setup = with_keys(SECRET).env("AWS_SESSION_TOKEN", TOKEN);
        let lab = Lab::verifying(setup, speaks, Some(TOKEN)).await;
        lab.boto3("odd_keys").await.success();
        let shared = lab.standin.shared("env");
        assert!(![KEY_ID, SECRET, TOKEN].iter().any(|real| shared.contains(real)));
    }
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn s3_takes_a_large_multipart_upload() {
    let lab = Lab::verifying(with_keys(SECRET), Speaks::Http1, None).await;
    lab.boto3("multipart").await.success();
    assert_eq!(lab.origin.seen().iter().filter(|seen| seen.method == "PUT").count(), 3);
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn a_profile_is_read_through_the_real_cli_which_also_works_as_a_client() {
    let setup = policy("profile: work").env("AWS_EC2_METADATA_DISABLED", "true");
    let profile = format!(
        "[work]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\naws_session_token={TOKEN}"
    );
    // Not at the usual place, where the clients would find it too.
    setup.scratch.write("profiles", profile);
    let setup = setup.env("AWS_SHARED_CREDENTIALS_FILE", "profiles");
    let lab = Lab::verifying(setup, Speaks::Http1, Some(TOKEN)).await;
    lab.boto3("invoke").await.success();
    let script = "
        export AWS_REGION=eu-west-1
        echo hello | aws s3 cp - 's3://bucket/a note'
        aws s3api get-object --bucket bucket --key 'a note' note >&2
        cat note";
    assert_eq!(lab.run("", script).await.success(), "hello\n");
    let script = "aws s3 ls --region eu-west-1 --endpoint-url https://$host";
    let shown = lab.run("refused.example", script).await.stderr;
    assert!(shown.contains(REASON), "{shown}");
}

#[tokio::test]
#[ignore = "run .ci/clients"]
async fn another_service_or_host_is_refused_and_the_mock_refuses_another_key() {
    let lab = Lab::verifying(with_keys("another-made-up-key"), Speaks::Http1, None).await;
    for (call, expected) in [
        (&*format!("another_service https://{BEDROCK}"), r#"sts\" is not allowed"#),
        ("invoke https://refused.example", REASON),
    ] {
        let shown = lab.boto3(call).await.failure(1);
        assert!(shown.replace(r"\\", r"\").contains(expected), "{shown}");
    }
    assert_eq!(lab.standin.audit(2).await[0]["reason"], "request_not_allowed");
    assert_eq!(lab.origin.connections(), 0);
    assert!(lab.boto3("invoke").await.failure(1).contains("SignatureDoesNotMatch"));
}
