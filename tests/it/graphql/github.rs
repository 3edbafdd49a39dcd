//! A mock of GitHub's GraphQL API. It runs each query, so a reply has what was selected and no more.

use apollo_parser::{Parser, cst};
use serde_json::{Map, Value, json};

/// Each object by its id. A text such as `@R_app` stands for that object, and what is missing is null.
fn objects() -> Value {
    let list = |ids: &[&str]| json!({ "nodes": ids, "totalCount": ids.len(), "pageInfo": { "hasNextPage": false } });
    let repository = |id: &str, name: &str, pull: &str, issue: &str| {
        json!({
            "__typename": "Repository", "id": id, "name": name, "nameWithOwner": format!("acme/{name}"),
            "owner": "@O_acme", "viewerPermission": "WRITE", "hasIssuesEnabled": true,
            "defaultBranchRef": { "id": format!("REF_{name}"), "name": "main" },
            "pullRequest": pull, "pullRequests": list(&[pull]),
            "issue": issue, "issueOrPullRequest": issue, "issues": list(&[issue]),
            "labels": list(&["@LA_bug"]), "label": "@LA_bug",
        })
    };
    let mut app = repository("R_app", "app", "@PR_app", "@I_app");
    app["parent"] = json!("@R_other");
    let mut found = list(&["@PR_app"]);
    (found["issueCount"], found["edges"]) = (json!(1), json!([{ "node": "@PR_app" }]));
    let check = json!({
        "__typename": "CheckRun", "name": "unit", "status": "COMPLETED", "conclusion": "SUCCESS",
        "detailsUrl": "https://github.com/acme/app/actions/runs/5/job/6",
    });
    let rollup = json!({ "contexts": { "nodes": [check], "pageInfo": { "hasNextPage": false } } });
    json!({
        "Query": { "viewer": "@U_agent", "search": found },
        "Mutation": {
            "createPullRequest": { "pullRequest": "@PR_new" },
            "createIssue": { "issue": "@I_app" },
            "addComment": { "commentEdge": { "node": "@IC_app" } },
        },
        "U_agent": { "__typename": "User", "id": "U_agent", "login": "agent" },
        "O_acme": { "id": "O_acme", "login": "acme", "repositories": list(&["@R_other"]) },
        "R_app": app,
        "R_other": repository("R_other", "other", "@PR_other", "@I_other"),
        "LA_bug": { "id": "LA_bug", "name": "bug" },
        "PR_app": {
            "__typename": "PullRequest", "id": "PR_app", "number": 7, "title": "Mend the build",
            "url": "https://github.com/acme/app/pull/7", "state": "OPEN", "body": "PR_other",
            "author": "@U_agent", "baseRefName": "main", "headRefName": "agent/mend",
            "headRepository": "@R_other", "headRepositoryOwner": "@O_acme", "repository": "@R_app",
            "mergeable": "MERGEABLE", "mergeStateStatus": "CLEAN", "comments": list(&["@IC_app"]),
            "commits": { "totalCount": 1, "nodes": [{ "commit": { "statusCheckRollup": rollup } }] },
            "timelineItems": { "nodes": [{ "source": "@I_other" }] },
        },
        "PR_new": { "id": "PR_new", "url": "https://github.com/acme/app/pull/8" },
        "PR_other": { "__typename": "PullRequest", "id": "PR_other", "number": 7 },
        "I_app": {
            "__typename": "Issue", "id": "I_app", "number": 3, "title": "It is broken", "state": "OPEN",
            "url": "https://github.com/acme/app/issues/3",
        },
        "I_other": { "__typename": "Issue", "id": "I_other", "number": 3 },
        "IC_app": {
            "id": "IC_app", "author": "@U_agent", "viewerDidAuthor": true, "body": r#""id":"PR_other""#,
            "url": "https://github.com/acme/app/pull/7#issuecomment-1",
        },
    })
}

pub fn answer(sent: &Value) -> Value {
    if let Some(batch) = sent.as_array() {
        return batch.iter().map(answer).collect();
    }
    let document = Parser::new(sent["query"].as_str().unwrap()).parse().document();
    let operation = document.definitions().find_map(|definition| match definition {
        cst::Definition::OperationDefinition(operation) => Some(operation),
        _ => None,
    });
    let operation = operation.unwrap();
    let is_mutation = operation.operation_type().is_some_and(|it| it.mutation_token().is_some());
    let run = Run { document, variables: &sent["variables"], objects: objects() };
    let root = json!(if is_mutation { "@Mutation" } else { "@Query" });
    json!({ "data": run.value(&root, operation.selection_set()) })
}

struct Run<'a> {
    document: cst::Document,
    variables: &'a Value,
    objects: Value,
}

impl Run<'_> {
    fn value(&self, value: &Value, set: Option<cst::SelectionSet>) -> Value {
        match (value, &set) {
            (Value::String(id), Some(_)) => self.value(&self.objects[&id[1..]], set),
            (Value::Array(items), _) => {
                items.iter().map(|it| self.value(it, set.clone())).collect()
            }
            (Value::Object(_), Some(_)) => {
                let mut reply = Map::new();
                self.select(value, set, &mut reply);
                reply.into()
            }
            _ => value.clone(),
        }
    }

    fn select(
        &self,
        object: &Value,
        set: Option<cst::SelectionSet>,
        reply: &mut Map<String, Value>,
    ) {
        for selection in set.unwrap().selections() {
            let (condition, inner) = match selection {
                cst::Selection::Field(field) => {
                    let key = field.alias().map_or(field.name(), |alias| alias.name());
                    let value = self.value(&self.resolve(object, &field), field.selection_set());
                    reply.insert(text(key), value);
                    continue;
                }
                cst::Selection::InlineFragment(it) => (it.type_condition(), it.selection_set()),
                cst::Selection::FragmentSpread(it) => {
                    let name = text(it.fragment_name().unwrap().name());
                    let found = self.document.definitions().find_map(|it| match it {
                        cst::Definition::FragmentDefinition(it)
                            if text(it.fragment_name()?.name()) == name =>
                        {
                            Some(it)
                        }
                        _ => None,
                    });
                    found.map(|it| (it.type_condition(), it.selection_set())).unwrap()
                }
            };
            let wanted = condition.map(|it| text(it.named_type().unwrap().name()));
            if wanted.zip(object["__typename"].as_str()).is_none_or(|(wanted, kind)| wanted == kind)
            {
                self.select(object, inner, reply);
            }
        }
    }

    fn resolve(&self, object: &Value, field: &cst::Field) -> Value {
        let argument = |name: &str| {
            let found = field.arguments()?.arguments().find(|it| text(it.name()) == name)?;
            match found.value()? {
                cst::Value::Variable(it) => {
                    Some(self.variables[text(it.name())].as_str()?.to_owned())
                }
                cst::Value::StringValue(it) => Some(it.into()),
                _ => None,
            }
        };
        match (text(field.name()).as_str(), argument("name").or(argument("id"))) {
            ("repository", Some(name)) => json!(format!("@R_{}", name.to_lowercase())),
            ("node", Some(id)) => json!(format!("@{id}")),
            ("pullRequests", _) if argument("headRefName").is_some_and(|it| it != "agent/mend") => {
                json!({ "nodes": [] })
            }
            (name, _) => object[name].clone(),
        }
    }
}

fn text(name: Option<cst::Name>) -> String {
    name.unwrap().text().to_string()
}
