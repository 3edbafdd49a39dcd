//! On a terminal. What a test waits for is never in what it types, or the echo would satisfy it.

use super::{
    machine::{as_both_users, eventually},
    screen::Screen,
};

fn on_a_terminal(test: impl Fn(&mut Screen)) {
    as_both_users(|machine| test(&mut Screen::open(&machine, "")));
}

#[test]
fn keys_resizing_and_job_control_work() {
    on_a_terminal(Screen::assert_works_like_a_terminal);
}

#[test]
fn the_command_has_a_terminal_of_its_own() {
    on_a_terminal(|screen| {
        let device = "stat -L -c 'device %d:%i.' /dev/stdin";
        let [bare, confined] = ["", "$run"].map(|launcher| {
            screen.enter(&format!("{launcher} {device}")).expect("stdin\r\n");
            screen.expect("device ");
            screen.expect("outside> ")
        });
        assert_ne!(bare, confined);
        screen.enter("$run tty").expect("/dev/pts/0\r\n");
    });
}

#[test]
fn a_shell_inside_has_job_control_of_its_own() {
    on_a_terminal(|screen| {
        screen.enter("$run env PS1=in''side: bash --norc --noediting").expect("inside:");
        screen.enter("sh -c 'echo $((1+1))nd; exec cat'").expect("2nd");
        screen.press("\x1a").expect("Stopped");
        screen.expect("inside:");
        screen.enter("fg; exit 5").enter("one").press("\x04").expect("one");
        screen.expect("outside> ");
        screen.enter("echo status $?").expect("status 5");
    });
}

#[test]
fn a_program_can_suspend_itself() {
    on_a_terminal(|screen| {
        let settings = screen.settings();
        screen.enter("$run sh -c 'echo $((1+1))nd; kill -TSTP 0; echo $((1+2))rd'").expect("2nd");
        screen.expect("Stopped");
        assert_eq!(screen.settings(), settings);
        screen.enter("fg").expect("3rd");
    });
}

#[test]
fn ctrl_c_ends_the_script_that_called_it() {
    on_a_terminal(|screen| {
        let script = r#"$run sh -c "echo $((1+1))nd; exec cat"; exit 0"#;
        screen.enter(&format!("bash -c '{script}'")).expect("2nd");
        screen.press("\x03").expect("outside> ");
        screen.enter("echo status $?").expect("status 130");
    });
}

#[test]
fn in_the_background_it_runs_on_and_stops_for_input() {
    on_a_terminal(|screen| {
        screen.enter("$run sh -c 'echo $((1+1))nd; read line; echo got $line' &").expect("2nd");
        screen.expect("Stopped");
        screen.enter("fg").expect("line'");
        screen.enter("one").expect("got one");
    });
}

#[test]
fn it_ends_with_the_command_after_the_shell_took_the_terminal_back() {
    on_a_terminal(|screen| {
        let script = r#"trap "exit 3" TERM; read key; echo got $key; sleep 600 & wait"#;
        let settings = screen.settings();
        screen.enter(&format!("$run sh -c '{script}'"));
        eventually("the command has the keys", || screen.settings() != settings);
        screen.enter("one").expect("got one");
        screen.freeze_job().expect("Stopped");
        screen.expect("outside> ");
        screen.enter("kill %1").expect("Exit 3");
        assert_eq!(screen.settings(), settings);
    });
}

#[test]
fn in_a_pipeline_the_keys_go_to_whoever_reads_them() {
    on_a_terminal(|screen| {
        let pager = "{ head -n 1; read key </dev/tty; echo pager $key; }";
        screen
            .enter(&format!("$run sh -c 'echo $((1+1))nd; exec sleep 600' | {pager}"))
            .expect("2nd");
        screen.enter("q").expect("pager q");
        screen.press("\x03").expect("outside> ");

        screen.enter("$run head -n 1 | tr a-z A-Z").enter("shout").expect("SHOUT");
        screen.expect("outside> ");

        let prompt = "read piped; echo $((1+1))nd; read key </dev/tty; echo $piped $key";
        screen.enter(&format!("echo text | $run sh -c '{prompt}'")).expect("2nd");
        screen.enter("yes").expect("text yes");
    });
}

#[test]
fn all_output_arrives_before_the_summary_and_nothing_of_standins_comes_between() {
    on_a_terminal(|screen| {
        let script = "echo $((1+1))nd; curl -so /dev/null https://refused.example; seq 20000";
        screen.enter(&format!("$run sh -c '{script}'")).expect("2nd\r\n");
        let numbers: String = (1..=20000).map(|number| format!("{number}\r\n")).collect();
        assert!(screen.expect("standin: ") == numbers);
        screen.expect("--allow refused.example");
    });
}
