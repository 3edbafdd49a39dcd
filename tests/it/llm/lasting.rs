//! What a budget has spent outlasts a reload, and with `per` a restart and a crash.

use rustix::process::Signal;

use super::*;
use crate::harness::fed_body;

const MONTHLY: &str = "budget: { tokens: 500, per: month }";

#[tokio::test]
async fn a_reload_keeps_what_was_spent_and_can_raise_the_limit() {
    for per in ["", "per: month"] {
        let origin = provider().await;
        let budget = |tokens| format!("budget: {{ tokens: {tokens}, {per} }}");
        let standin = start(&origin, "", &budget(200)).await;
        assert_eq!(calls_left(&standin, &origin).await, 2);
        standin.reload(&policy(&origin, "", &budget(200))).await.success();
        assert_eq!(calls_left(&standin, &origin).await, 0);
        standin.reload(&policy(&origin, "", &budget(300))).await.success();
        assert_eq!(calls_left(&standin, &origin).await, 1);
    }
}

#[tokio::test]
async fn only_a_budget_with_a_period_survives_a_restart() {
    for (budget, left) in [(MONTHLY, 4), ("budget: { tokens: 500 }", 5)] {
        let origin = provider().await;
        let standin = start(&origin, "", budget).await;
        assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), PASSED);
        let standin = standin.stop().await.start().await;
        assert_eq!(calls_left(&standin, &origin).await, left);
    }
}

#[tokio::test]
async fn a_crash_loses_neither_the_calls_that_ended_nor_the_one_under_way() {
    let feeds = parking_lot::Mutex::new(Vec::new());
    let origin = Origin::replying(Speaks::Http2, move |seen| match seen.uri.path() {
        CHAT => {
            let (feed, content) = fed_body();
            feeds.lock().push(feed);
            Response::new(content)
        }
        _ => answer(seen),
    })
    .await;
    let mut standin = start(&origin, "", MONTHLY).await;
    assert_eq!(send(&standin, &origin, MESSAGES, &prompt()).await.outcome(), PASSED);
    let mut client = standin.client(&origin).await;
    let call = json!({ "model": "small", "max_tokens": 200 }).to_string();
    let _under_way = client.begin(post(CHAT), body(call)).await.unwrap();
    standin.signal(Signal::KILL);
    standin.ended().await;
    assert_eq!(calls_left(&standin.setup.start().await, &origin).await, 2);
}

#[tokio::test]
async fn a_damaged_record_refuses_calls_until_it_is_deleted() {
    let origin = provider().await;
    let standin = start(&origin, "", MONTHLY).await;
    assert_eq!(calls_left(&standin, &origin).await, 5);
    std::fs::write(standin.state("budget/spent.json"), "{").unwrap();
    assert_eq!(calls_left(&standin, &origin).await, 0);
    let fix = standin.audit(7).await.remove(6)["fix"].to_string();
    assert!(fix.contains("delete that folder"), "{fix}");
    std::fs::remove_dir_all(standin.state("budget")).unwrap();
    assert_eq!(calls_left(&standin, &origin).await, 5);
}
