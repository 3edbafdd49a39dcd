//! Keys outside headers: in a field of the body, and in the path's first segment.

use http::Response;

use crate::harness::{Origin, SECRET, Setup, Speaks, Standin, body, get, post};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const FOREIGN: &str = "foreign_credential";
const AMBIGUOUS: &str = "ambiguous_request";

/// The origin answers with the target and the body that it got.
async fn start(place: &str) -> (Standin, Origin) {
    let origin = Origin::replying(Speaks::Http2, |seen| {
        Response::new(body([seen.target().as_bytes(), &seen.body].concat()))
    })
    .await;
    (Setup::injecting(&origin, place).start().await, origin)
}

#[tokio::test]
async fn a_field_is_swapped_in_json_and_a_form_and_nowhere_else_in_the_body() {
    let (standin, origin) = start("field: token").await;
    let placeholder = standin.placeholder();
    let bodies = [
        (JSON, r#"{ "text": "KEPT", "token" : "KEY", "inner": {"token": "KEPT"}, "n": 1.0 }"#),
        ("application/json; charset=UTF-8", r#"{"\u0074oken":"KEY"}"#),
        (FORM, "text=KEPT+%2f&token=KEY&tokens=KEPT"),
        (JSON, r#"{"text":"KEPT"}"#),
        ("text/plain", "token is KEPT"),
    ];
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let mut client = standin.client_of(&origin.authority(), speaks).await;
        for (kind, text) in bodies {
            let with = |key: &str| text.replace("KEY", key).replace("KEPT", &placeholder);
            let request = post("/").header("content-type", kind);
            let got = client.send_body(request, with(&placeholder)).await;
            assert_eq!(got.text(), format!("/{}", with(&"*".repeat(SECRET.len()))));
            assert_eq!(origin.last().body, with(SECRET));
        }
    }
    assert!(!format!("{:?}", standin.audit(10).await).contains(SECRET));
}

#[tokio::test]
async fn a_foreign_key_in_the_field_and_a_body_that_reads_two_ways_are_refused() {
    let (standin, origin) = start("field: token").await;
    let part = "--b\r\nContent-Disposition: form-data; name=\"token\"\r\n\r\ntheirs\r\n--b--\r\n";
    for (target, kind, text, reason) in [
        ("/", JSON, r#"{"token":"theirs"}"#, FOREIGN),
        ("/", JSON, r#"{"Token":"theirs"}"#, FOREIGN),
        ("/", JSON, r#"{"token":["theirs"]}"#, FOREIGN),
        ("/", JSON, r#"{"token":"KEY and more"}"#, FOREIGN),
        ("/", FORM, "token=theirs", FOREIGN),
        ("/", FORM, "%74oken=theirs", FOREIGN),
        ("/", "text/plain", r#"{"token":"theirs"}"#, FOREIGN),
        ("/?token=theirs", FORM, "text=hi", FOREIGN),
        ("/", JSON, r#"{"token":"KEY","token":"theirs"}"#, AMBIGUOUS),
        ("/", FORM, "token=KEY&token=theirs", AMBIGUOUS),
        ("/", FORM, r#"{"token":"KEY"}"#, AMBIGUOUS),
        ("/", JSON, r#"{"token":"theirs",}"#, AMBIGUOUS),
        ("/", "multipart/form-data; boundary=b", part, AMBIGUOUS),
    ] {
        let request = post(target).header("content-type", kind);
        let text = text.replace("KEY", &standin.placeholder());
        let got = standin.client(&origin).await.send_body(request, text.clone()).await;
        assert_eq!(got.outcome().1, reason, "{target} {kind} {text}");
    }
    let packed = post("/").header("content-type", JSON).header("content-encoding", "gzip");
    assert_eq!(standin.client(&origin).await.send_body(packed, "x").await.outcome().1, AMBIGUOUS);
    assert!(origin.seen().is_empty());
}

#[tokio::test]
async fn the_first_segment_is_swapped_and_the_log_shows_the_placeholder() {
    let (standin, origin) = start("segment: 'bot%s'").await;
    let (placeholder, target) =
        (standin.placeholder(), |key: &str| format!("/bot{key}/send?a=%2f"));
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let mut client = standin.client_of(&origin.authority(), speaks).await;
        let got = client.send(get(&target(&placeholder))).await;
        assert_eq!(got.text(), target(&"*".repeat(SECRET.len())));
        assert_eq!(origin.last().target(), target(SECRET));
    }
    let audit = standin.audit(2).await;
    assert_eq!(audit[0]["path"], format!("/bot{placeholder}/send"));
    assert!(!format!("{audit:?}{}", standin.log()).contains(SECRET));

    for unswapped in ["/status".to_owned(), format!("/file/bot{placeholder}/x")] {
        assert_eq!(standin.client(&origin).await.send(get(&unswapped)).await.status, 200);
        assert_eq!(origin.last().target(), unswapped);
    }
}

#[tokio::test]
async fn a_foreign_key_in_the_segment_is_refused_however_it_is_spelt() {
    let (standin, origin) = start("segment: 'bot%s'").await;
    for path in [
        "/bottheirs/send",
        "/BOTtheirs/send",
        "/%62ottheirs/send",
        "//bottheirs/send",
        "/x/../bottheirs/send",
        "/botKEY/../bottheirs/send",
        "/botKEYmore/send",
    ] {
        let request = get(&path.replace("KEY", &standin.placeholder()));
        let got = standin.client(&origin).await.send(request).await;
        assert!([FOREIGN, AMBIGUOUS].contains(&got.outcome().1), "{path}: {got:?}");
    }
    assert!(origin.seen().is_empty());
}
