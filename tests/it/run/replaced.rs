//! The host replaces a covered file during the run, as editors, shells and key rotation do.

use std::{fs, process::Stdio};

use super::{
    files::keep_secret_in,
    machine::{KEY, Machine, Running, User, as_both_users, eventually},
};

/// The sandbox's mounts, by way of its innermost process.
fn mounts_of(run: &Running) -> String {
    let children = format!("/proc/{0}/task/{0}/children", run.child.id());
    let mut process = fs::read_to_string(children).unwrap().trim().to_owned();
    while let Ok(child) = fs::read_to_string(format!("/proc/{process}/task/{process}/children"))
        && !child.is_empty()
    {
        process = child.trim().to_owned();
    }
    fs::read_to_string(format!("/proc/{process}/mounts")).unwrap()
}

#[test]
fn a_cover_is_put_back_however_the_file_was_replaced() {
    let script =
        "echo ready; read _; grep -rl made-up ~; chmod 600 rules/policy.yaml && echo changed
        grep -c $ACME_API_KEY .env";
    let paths =
        ["key", ".env", "../.zsh_history", "../.netrc", "../.config/gh", "rules/policy.yaml"];
    for replace in
        ["mv -T ../../new $f || { rm -r $f; mv ../../new $f; }", "rm -r $f; mv ../../new $f"]
    {
        as_both_users(|machine| {
            keep_secret_in(&machine, "key");
            for file in [".env", "../.zsh_history", "../.netrc", "../.config/gh/hosts.yml"] {
                machine.write(file, KEY);
            }
            machine
                .bare(&format!("mkdir ../../next; cp -r {} ../../next", paths.join(" ")))
                .success();
            let mut run = Running::start(&mut machine.standin_run(&[], &["sh", "-c", script]));
            assert_eq!(run.line(), "ready");
            for path in paths {
                let prepare = format!("f={path}; mv ../../next/$(basename $f) ../../new");
                machine.bare(&format!("{prepare}; {replace}")).success();
                let mount = format!(" {} ", machine.path(path).canonicalize().unwrap().display());
                eventually("the cover is back", || mounts_of(&run).contains(&mount));
            }
            run.proceed();
            assert_eq!(run.line(), "1");
            assert!(run.child.wait().unwrap().success());
        });
    }
}

#[test]
fn a_run_that_read_the_new_file_before_it_was_covered_is_stopped() {
    let machine = Machine::new(User::Ordinary);
    machine.write(".env", KEY);
    let script = "echo ready; read _; grep -c made-up .env; sleep 600";
    let mut command = machine.standin_run(&[], &["sh", "-c", script]);
    let mut run = Running::start(command.stderr(Stdio::piped()));
    assert_eq!(run.line(), "ready");

    // With the guard held up, the command is sure to be there first.
    let children = |id: &str| fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let mut guard = children(&run.child.id().to_string()).trim().to_owned();
    let namespace = |id: &str| fs::read_link(format!("/proc/{id}/ns/mnt")).unwrap();
    if namespace(&guard) == namespace("self") {
        guard = children(&guard).trim().to_owned();
    }
    machine.bare(&format!("kill -STOP {guard}; cp .env new; mv new .env")).success();
    run.proceed();
    assert_eq!(run.line(), "1");
    machine.bare(&format!("kill -CONT {guard}")).success();

    let said = std::io::read_to_string(run.child.stderr.take().unwrap()).unwrap();
    assert!(said.contains("the run was stopped") && said.contains(".env"), "{said}");
    assert_eq!(run.child.wait().unwrap().code(), Some(125));
}
