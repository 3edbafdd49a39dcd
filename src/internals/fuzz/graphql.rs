//! The target for GraphQL requests.

use apollo_parser::{Parser, cst};
use serde_json::Value;

use crate::{
    inspect::{BodyStart, Findings, Request, graphql::KnownIds},
    policy::{Policy, PolicySpec},
    source::Draft,
};

const POLICY: &str = "allow:
  - host: a.example
    graphql:
      allow: ['query.*', mutation.move]
      repositories: { only: [a/b], named_by: [owner/name], ids: [id], unbound: [query.viewer], inside: [nodes] }
      branches: { only: ['refs/heads/agent/**'], named_by: { mutation.move: branch } }";

/// A body that passes is JSON, and the operation that it runs selects no other mutation than `move`.
pub fn graphql_body(input: &[u8]) -> bool {
    static RULES: std::sync::LazyLock<Policy> = std::sync::LazyLock::new(|| {
        let draft = Draft::from_text("policy", POLICY, &|_| None);
        let rules = draft.rules.into_iter().map(|rule| rule.item).collect();
        Policy::new(PolicySpec { rules, ..PolicySpec::default() })
    });
    let head = http::Request::post("/").header("content-type", "application/json").body(());
    let head = head.expect("the head is valid").into_parts().0;
    let request = Request { head, tls: true, is_websocket: false };
    let body = BodyStart { bytes: input.to_vec().into(), is_whole: true, declared: None };
    let rules = [&RULES.rules()[0]];
    if Findings::default().judge(&rules, &request, &body, &KnownIds::default()).is_err() {
        return false;
    }
    let body: Value = serde_json::from_slice(input).expect("what passes is JSON");
    for call in body.as_array().map_or(std::slice::from_ref(&body), Vec::as_slice) {
        let tree = Parser::new(call["query"].as_str().expect("it has a query")).parse();
        assert_eq!(tree.errors().len(), 0);
        let wanted = call["operationName"].as_str().filter(|name| !name.is_empty());
        let document = tree.document();
        let is_named = |name: Option<cst::Name>, wanted: &str| {
            name.is_some_and(|it| it.text().as_str() == wanted)
        };
        for definition in document.definitions() {
            if let cst::Definition::OperationDefinition(operation) = definition
                && wanted.is_none_or(|wanted| is_named(operation.name(), wanted))
                && operation.operation_type().is_some_and(|kind| kind.query_token().is_none())
            {
                for selection in operation.selection_set().expect("it selects").selections() {
                    if let cst::Selection::Field(field) = selection {
                        assert!(is_named(field.name(), "move"));
                    }
                }
            }
        }
    }
    true
}
