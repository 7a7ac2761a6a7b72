//! The help, completions and progress.

use std::process::Command;
use std::sync::mpsc;

use kiln::passes::Pipeline;
use kiln::{Observer, Options};

use crate::{Desk, HEADER, LAYER};

#[test]
fn each_command_has_examples_that_are_valid_usage() {
    let desk = Desk::with(LAYER);
    let help = desk.kiln("--help");
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"compile"), "{help}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        let help = desk.kiln(&format!("{command} --help"));
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  kiln ")).collect();
        assert!(examples.iter().any(|example| example.starts_with(command)), "{help}");
        for example in examples {
            let run = desk.execute(env!("CARGO_BIN_EXE_kiln"), example.split(['>', '|']).next().unwrap());
            assert!(matches!(run.status.code(), Some(0 | 1)), "{example}: {}", String::from_utf8_lossy(&run.stderr));
        }
    }
}

#[test]
fn bash_completes_commands_options_and_values() {
    let script = Desk::with(LAYER).kiln("completions bash");
    let complete = |line: &str| {
        let ask = format!(
            r#"COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _kiln kiln "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[@]}}""#
        );
        String::from_utf8(Command::new("bash").arg("-c").arg(script.clone() + &ask).output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete("kiln ve"), "verify");
    assert_eq!(complete("kiln bench --pro"), "--profile");
    assert_eq!(complete("kiln compile --emit as"), "asm");
}

#[test]
fn an_observer_sees_each_step_and_the_end_even_of_a_failure() {
    let (sender, steps) = mpsc::channel();
    let observer = Observer::new(move |step| sender.send(step.map_or("-".into(), |step| step.to_string())).unwrap());
    let options = Options { pipeline: Pipeline::unoptimised(), observer, ..Options::default() };
    let compile = |graph: &str| kiln::compile(kiln::parse(&format!("{HEADER} {graph}")).unwrap(), &options);

    compile(LAYER).unwrap().session(1).unwrap();
    let passes = ["running pass 1 of 2, expand", "running pass 2 of 2, dce", "-"];
    let rest = ["scheduling kernels and packing weights", "-", "generating machine code", "-"];
    assert_eq!(Vec::from_iter(steps.try_iter()), [&passes[..], &rest].concat());

    assert!(compile("m (float x) => (y) { y = custom.Blend (x) }").is_err());
    assert_eq!(Vec::from_iter(steps.try_iter()), [passes[0], "-"]);
}
