//! Runs the tutorial: each `console` block's commands, in one shell, must print what follows them there.

use std::{fs, path::Path, process::Command};

use crate::support::{
    process::{Process, WEIR},
    repository,
};

const CLUSTER: &str = "\n## On a cluster\n";
const END: &str = "-- the command has ended --";

/// Each command, with the lines that it is said to print. A block whose first line is a comment with a name is that file.
fn commands(text: &str) -> Vec<(String, Vec<&str>)> {
    let mut commands: Vec<(String, Vec<&str>)> = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        if let Some(name) =
            body.lines().next().and_then(|first| first.strip_prefix("# ")).filter(|_| language == "yaml")
        {
            commands.push((format!("cat > {name} <<'FILE'\n{body}FILE"), Vec::new()));
        }
        let mut is_in_document = false;
        for line in body.lines().filter(|_| language == "console") {
            match line.strip_prefix("$ ") {
                Some(command) => commands.push((command.to_owned(), Vec::new())),
                None if is_in_document => commands.last_mut().unwrap().0 += &format!("\n{line}"),
                None => commands.last_mut().unwrap().1.push(line),
            }
            is_in_document = line.ends_with("<<'EOF'") || is_in_document && line != "EOF";
        }
    }
    commands
}

/// `…` stands for any text.
fn fits(expected: &str, printed: &str) -> bool {
    match expected.split_once('…') {
        None => expected == printed,
        Some((start, rest)) => printed.strip_prefix(start).is_some_and(|printed| {
            (0..=printed.len()).filter_map(|at| printed.get(at..)).any(|printed| fits(rest, printed))
        }),
    }
}

fn follow(text: &str) {
    let commands = commands(text);
    let script =
        String::from_iter(commands.iter().map(|(command, _)| format!("{{ {command}\n}} 2>&1; echo '{END}'\n")));
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}:{}", Path::new(WEIR).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-c", &script]).current_dir(&folder).env("PATH", path).env("TMPDIR", folder.path());
    let printed = Process::spawn(&mut shell).end().stdout;
    let printed: Vec<&str> = printed.split_terminator(&format!("{END}\n")).collect();
    assert!(commands.len() > 3 && printed.len() == commands.len());
    for ((command, expected), printed) in commands.iter().zip(printed) {
        assert!(fits(&expected.join("\n"), printed.trim_end()), "$ {command}\n{printed}");
    }
}

fn tutorial() -> String {
    fs::read_to_string(repository("docs/tutorial.md")).unwrap()
}

#[test]
fn its_commands_print_what_it_says() {
    follow(tutorial().split_once(CLUSTER).unwrap().0);
}

/// For a cluster that has the chart.
pub fn follow_on_cluster() {
    follow(tutorial().split_once(CLUSTER).unwrap().1);
}
