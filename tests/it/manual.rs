//! The help, the man pages and the docs describe this binary.

#[cfg(target_os = "linux")]
mod guide;
#[cfg(target_os = "linux")]
mod suites;

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::harness::{Ran, Scratch};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files(&path, extension) } else { vec![path] };
    entries
        .flat_map(within)
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    let others =
        ["README.md", "SECURITY.md", "certs/README.md"].map(|name| Path::new(ROOT).join(name));
    let all = files(&Path::new(ROOT).join("docs"), "md").into_iter().chain(others);
    all.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[tokio::test]
async fn completions_and_man_pages_know_the_commands_and_options() {
    let scratch = Scratch::new();
    scratch.write("completions", scratch.run(&["completions", "bash"]).await.success());
    let script = ". ./completions; COMP_WORDS=(standin serve --upstream-c); COMP_CWORD=2; _standin standin --upstream-c serve; echo $COMPREPLY";
    assert_eq!(
        Ran::of(scratch.command("bash").args(["-c", script])).await.success(),
        "--upstream-ca\n"
    );

    assert!(scratch.run(&["man"]).await.success().contains(r"standin\-serve(1)"));
    scratch.run(&["man", "--into", "man1"]).await.success();
    assert!(scratch.read("man1/standin-serve.1").contains(r"\-\-upstream\-ca"));
}

#[tokio::test]
async fn every_option_of_serve_has_a_variable() {
    let help = Scratch::new().run(&["serve", "-h"]).await.success();
    let options =
        help.lines().filter(|line| line.trim_start().starts_with('-') && line.find('-') < Some(8));
    assert_eq!(options.count() - ["--help"].len(), help.matches("[env:").count(), "{help}");
}

#[tokio::test]
async fn every_policy_in_the_docs_loads() {
    let (scratch, mut count) = (Scratch::new(), 0);
    for (page, text) in pages() {
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for yaml in blocks.filter(|yaml| {
            ["version:", "include:", "allow:", "ask:", "credentials:"]
                .iter()
                .any(|key| yaml.starts_with(key))
        }) {
            scratch.write("policy.yaml", yaml);
            let mut explain = scratch.standin(&[
                "explain",
                "-p",
                "policy.yaml",
                "GET",
                "https://unlisted.example/",
            ]);
            let ran = Ran::of(explain.env("ANTHROPIC_BASE_URL", "https://gateway.example")).await;
            assert!(ran.stdout.starts_with("deny"), "{}: {}", page.display(), ran.stderr);
            count += 1;
        }
    }
    assert!(count >= 7, "{count}");
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    for (page, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '.', '\''], "")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
