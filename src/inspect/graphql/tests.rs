use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn read(request: http::request::Builder, body: &str) -> Result<String, Doubt> {
    let request =
        Request { head: request.body(()).unwrap().into_parts().0, tls: true, is_websocket: false };
    let mut names = Operations::read(&request, body.as_bytes(), KnownIds::default())?.names;
    names.sort();
    Ok(names.join(" "))
}

fn typed(kind: &str) -> http::request::Builder {
    http::Request::post("/").header("content-type", kind)
}

fn of_json(body: Value) -> Result<String, Doubt> {
    read(typed("application/json"), &body.to_string())
}

fn of(query: &str) -> Result<String, Doubt> {
    of_json(json!({ "query": query }))
}

#[test]
fn the_fields_that_will_run_are_found_however_they_are_written() {
    for (query, expected) in [
        ("{ a { b } c }", "query.a query.c"),
        ("\u{feff}mutation,M{a:b,a2:b}\r\n", "mutation.b"),
        ("subscription { a }", "subscription.a"),
        ("query mutation { mutation }", "query.mutation"),
        ("mutation { ... on Mutation { a ... @skip(if: true) { b } } }", "mutation.a mutation.b"),
        (
            "fragment F on M { a ...G } mutation { ...F } fragment G on M { b ...F }",
            "mutation.a mutation.b",
        ),
        ("{ a } fragment Unused on Query { b }", "query.a"),
        ("# mutation { x }\r\n{ a(t: \"} mutation { x # é\") b }", "query.a query.b"),
        (r#"{ a(t: """ "" \""" } # """, v: "") b }"#, "query.a query.b"),
    ] {
        assert_eq!(of(query).as_deref(), Ok(expected), "{query}");
    }
}

#[test]
fn the_operation_is_picked_by_its_name() {
    let pick = |query, name: Value| of_json(json!({ "query": query, "operationName": name })).ok();
    let both = "query A { a } mutation B { b }";
    assert_eq!(pick(both, json!("A")).unwrap(), "query.a");
    assert_eq!(pick(both, json!("B")).unwrap(), "mutation.b");
    assert_eq!(pick("mutation B { b }", json!("")).unwrap(), "mutation.b");
    for name in [json!(null), json!(""), json!("a"), json!(["A"]), json!(0)] {
        assert_eq!(pick(both, name), None);
    }
    assert_eq!(pick("query A { a } mutation A { b }", json!("A")), None);
    assert_eq!(pick("{ a } mutation B { b }", json!(null)), None);
}

#[test]
fn each_plain_way_of_sending_a_call_is_read() {
    let get = |query: &str| http::Request::get(format!("/?{query}"));
    let full = r#"{"qu\u0065ry":"{a}","variables":null,"operationName":null,"extensions":{"clientLibrary":{}}}"#;
    for (request, body) in [
        (typed("Application/JSON; charset=\"UTF-8\""), full),
        (typed("application/json"), r#" [{"query":"{a}"}, {"query":"{a}","variables":"{}"}]"#),
        (typed("application/graphql"), "{a}"),
        (
            get(
                "query=query+A%7Ba%7D+mutation+B%7Bb%7D&operationName=A&variables=&extensions=%7B%7D",
            ),
            "",
        ),
    ] {
        assert_eq!(read(request, body).as_deref(), Ok("query.a"), "{body}");
    }
}

#[test]
fn a_call_that_a_server_could_read_another_way_is_refused() {
    for body in [
        r#"{"query":"{a}","query":"mutation{b}"}"#,
        r#"{"query":"{a}","Query":"mutation{b}"}"#,
        r#"{"query":"{a}","variables":{"x":{"y":1,"y":2}}}"#,
        r#"{"query":"{a}","variables":"{\"x\":1,\"x\":2}"}"#,
        r#"{"query":"{a}","variables":[]}"#,
        r#"{"query":"{a}","documentId":"stored"}"#,
        r#"{"query":"{a}","extensions":{"persistedQuery":{"sha256Hash":"00"}}}"#,
        r#"{"query":"{a}","_json":[{"query":"mutation{b}"}]}"#,
        r#"{"query":"{a}"} {"query":"mutation{b}"}"#,
        r#"{"query":["{a}"]}"#,
        r#"[["{a}",null,null,null]]"#,
        "[]",
        "{}",
        "",
    ] {
        assert!(read(typed("application/json"), body).is_err(), "{body}");
    }
    for request in [
        http::Request::post("/"),
        typed("application/x-www-form-urlencoded"),
        typed("multipart/form-data; boundary=b"),
        typed("application/json; charset=utf-16"),
        typed("application/json").header("content-type", "text/plain"),
        typed("application/json").header("content-encoding", "gzip"),
        typed("application/json").uri("/?operationName=B"),
        typed("application/json").method("PUT"),
        typed("application/json").method("GET").uri("/?query=%7Ba%7D"),
    ] {
        assert!(read(request, r#"{"query":"{a}"}"#).is_err());
    }
    for rest in ["&quer%79=x", "%23;query=mutation%7Bb%7D", "&id=1", "&query[]=x", "%23%ff"] {
        assert!(read(http::Request::get(format!("/?query=%7Ba%7D{rest}")), "").is_err(), "{rest}");
    }
}

#[test]
fn a_document_that_a_server_could_read_another_way_is_refused() {
    for query in [
        "",
        "{ a",
        "{ a } }",
        "{ ...Missing }",
        "{ a } type Query { a: Int }",
        "{ ...F } fragment F on Q { a } fragment F on Q { b }",
        "{ a(x: 1, x: 2) }",
        "{ a(x: { y: 1, y: 2 }) }",
        "query($x: Int = 1, $x: Int = 2) { a }",
        "query($x: [T] = [{ y: $x }]) { a(x: $x) }",
        "{ a # \r b\n }",
        "{ a # \u{2028} b\n }",
        "{ a # \0 b\n }",
        "{ a(x: \"\n\") }",
        r#"{ a(x: ["a""b"]) }"#,
        r#"{ a(x: """ \\""") b(x: """) }"#,
        r#"{ a(x: """" """) }"#,
    ] {
        assert!(of(query).is_err(), "{query}");
    }
}

#[test]
fn a_request_is_small_enough_to_read_and_to_show_whole() {
    let nested = |depth| format!("{}{}", "{a".repeat(depth), "}".repeat(depth));
    assert!(of(&nested(64)).is_ok() && of(&nested(65)).is_err());
    assert!(of(&format!("{{a(x:{}1{})}}", "[".repeat(9000), "]".repeat(9000))).is_err());
    let batch = |count, query: &str| of_json(vec![json!({ "query": query }); count].into());
    assert!(batch(100, "{a}").is_ok() && batch(101, "{a}").is_err());
    let wide = format!("{{{}}}", "a ".repeat(10_000));
    assert!(batch(3, &wide).is_ok() && batch(4, &wide).is_err());
    let distinct = |count| (0..count).map(|n| format!("a{n:050} ")).collect::<String>();
    assert!(of(&format!("{{{}}}", distinct(17))).is_ok());
    assert!(of(&format!("{{{}}}", distinct(18))).is_err());
}

/// A selection, and the fragments that it needs.
fn hidden(field: &str, wrappings: &[u8]) -> (String, String) {
    let start = (format!("decoy: {field}"), String::new());
    wrappings.iter().enumerate().fold(start, |(inner, fragments), (n, way)| match way {
        0 => (format!("... {{ {inner} }}"), fragments),
        1 => (format!("... on T @include(if: false) {{ {inner} }}"), fragments),
        _ => (
            format!("...{field}{n}"),
            format!("{fragments} fragment {field}{n} on T {{ {inner} }}"),
        ),
    })
}

proptest! {
    #[test]
    fn no_wrapping_or_text_hides_a_field_or_adds_one(
        fields in prop::collection::btree_map("[a-f]{1,3}", prop::collection::vec(0..3u8, 0..5), 1..5),
        text in r#"([a-z{}#"\\ é]|mutation)*"#,
    ) {
        let (mut selections, mut fragments) = (String::new(), String::new());
        for (field, wrappings) in &fields {
            let (selection, needed) = hidden(field, wrappings);
            selections += &format!(" {selection} #{text}\n");
            fragments += &needed;
        }
        let query = format!("mutation {{ z(t: {}) {{ y }} {selections} }} {fragments}", json!(text));
        let expected: Vec<_> = fields.keys().map(|field| format!("mutation.{field} ")).collect();
        prop_assert_eq!(of(&query), Ok(expected.concat() + "mutation.z"));
    }

    #[test]
    fn no_string_panics(text in r#"("|"""|\\|u|\{|\}|D800|0041|é| |\n|\r){0,14}"#, quotes in r#""|""""#) {
        let names = of(&format!("{{ a(t: {quotes}{text}{quotes}) }}"));
        prop_assert!(names.is_err() || names.is_ok_and(|names| names == "query.a"));
    }
}
