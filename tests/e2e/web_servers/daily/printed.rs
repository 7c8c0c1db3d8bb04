//! Running the commands that certkeeper prints, as an operator who pastes them would.

use std::env;
use std::path::Path;

use crate::harness::{Host, Output, Process, command};

/// The `certkeeper` commands that follow "run: ", each once, in their order.
pub fn printed_commands(text: &str) -> Vec<String> {
    let mut commands = Vec::new();
    for rest in text.lines().flat_map(|line| line.split("run: ").skip(1)) {
        let rest = rest.trim_start_matches('`');
        let printed = rest.split('`').next().unwrap().trim_end().to_owned();
        if printed.starts_with("certkeeper ") && !commands.contains(&printed) {
            commands.push(printed);
        }
    }
    commands
}

/// Runs a line through `sh`, in which `certkeeper` is this build with the host's config.
#[track_caller]
pub fn run_line(host: &Host, line: &str) -> Output {
    let certkeeper = host.command(&[]);
    let folder = Path::new(certkeeper.get_program()).parent().unwrap();
    let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());

    let mut shell = command("sh");
    shell.args(["-c", line]).current_dir(host.path(""));
    for (name, value) in certkeeper.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }

    let output = Process::run(shell.env("PATH", path));
    eprint!("---- {output}");
    output
}

/// Runs the commands that `output` advises, and returns them. There must be one, and all must pass.
#[track_caller]
pub fn follow_advice(host: &Host, output: &Output) -> Vec<String> {
    let commands = printed_commands(&output.text());
    assert!(!commands.is_empty(), "expected a command from {output}");

    for line in &commands {
        run_line(host, line).expect_success();
    }
    commands
}

#[test]
fn a_printed_command_ends_at_a_backtick_or_with_its_line() {
    let text = "\
  for HTTPS, run: certkeeper add a.test --nginx
First run: `certkeeper renew`, and then run: certkeeper attach a && certkeeper status
To renew it in time, run: systemctl enable --now certkeeper
Or run: certkeeper renew
";

    assert_eq!(
        printed_commands(text),
        [
            "certkeeper add a.test --nginx",
            "certkeeper renew",
            "certkeeper attach a && certkeeper status",
        ]
    );
}
