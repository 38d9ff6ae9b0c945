//! Reads how a script, a Makefile or a README makes a zip, without running anything.

use std::path::{Path, PathBuf};

use regex::regex;

/// One call of `zip`.
#[derive(Debug, Default, PartialEq)]
pub struct ZipCommand {
    /// Where it runs, from where its script starts.
    pub dir: PathBuf,
    /// The zip, from `dir`.
    pub output: PathBuf,
    /// Files, folders and shell patterns.
    pub inputs: Vec<String>,
    pub excluded: Vec<String>,
    /// If there are any, nothing else is packed.
    pub included: Vec<String>,
    pub is_recursive: bool,
    /// Files are packed without their folders.
    pub junks_paths: bool,
}

/// The calls in `text` that make a zip with this file `name`. `cd` lasts for one line if the text `is_makefile`.
pub fn find(text: &str, name: &str, is_makefile: bool) -> Vec<ZipCommand> {
    let text = regex!(r"\\\r?\n").replace_all(text, " ");
    let (mut commands, mut dirs) = (Vec::new(), vec![PathBuf::new()]);
    for line in text.lines() {
        // Each block of a README starts from the project's folder.
        if is_makefile || line.trim_start().starts_with("```") {
            dirs = vec![PathBuf::new()];
        }
        let line = regex!(r"(^|\s)#").split(line).next().unwrap_or_default();
        for part in regex!(r"[();]|&&|[^();&]+").find_iter(line).map(|part| part.as_str()) {
            let here = dirs.last().cloned().unwrap_or_default();
            let words = shlex::split(part.trim_start_matches([' ', '\t', '$', '@'])).unwrap_or_default();
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            match words[..] {
                ["("] => dirs.push(here),
                [")"] | ["popd", ..] | ["cd", "-"] => drop(dirs.pop()),
                ["pushd", dir, ..] => dirs.push(here.join(dir)),
                ["cd", dir, ..] => *dirs.last_mut().unwrap_or(&mut PathBuf::new()) = here.join(dir),
                // A word before it is a wrapper, or the key of a CI step.
                ["zip", ref arguments @ ..]
                | [_, "zip", ref arguments @ ..]
                | ["-", "run:", "zip", ref arguments @ ..] => {
                    commands.extend(parse(here, arguments).filter(|it| it.output.ends_with(name)));
                }
                _ => {}
            }
        }
    }
    commands
}

fn parse(dir: PathBuf, arguments: &[&str]) -> Option<ZipCommand> {
    let mut command = ZipCommand { dir, ..ZipCommand::default() };
    let mut list = &mut command.inputs;
    for argument in arguments.iter().take_while(|word| !word.starts_with(['>', '|']) && !word.starts_with("2>")) {
        match *argument {
            "-x" | "--exclude" => list = &mut command.excluded,
            "-i" | "--include" => list = &mut command.included,
            "--recurse-paths" => command.is_recursive = true,
            "--junk-paths" => command.junks_paths = true,
            flags if flags.starts_with("--") => {}
            flags if flags.starts_with('-') => {
                command.is_recursive |= flags.contains('r');
                command.junks_paths |= flags.contains('j');
            }
            path => list.push(path.to_owned()),
        }
    }
    let output = (!command.inputs.is_empty()).then(|| command.inputs.remove(0))?;
    command.output = Path::new(&output).with_extension("zip");
    // What a variable holds cannot be known.
    let is_known = !command.inputs.is_empty() && !command.inputs.iter().any(|input| input.contains(['$', '`']));
    is_known.then_some(command)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn found(text: &str, is_makefile: bool) -> Vec<String> {
        let describe = |it: &ZipCommand| {
            let flags =
                [(it.is_recursive, "r"), (it.junks_paths, "j")].map(|(is_set, flag)| if is_set { flag } else { "" });
            format!("{}: -{} {:?} {:?}", it.dir.display(), flags.concat(), it.inputs, it.excluded)
        };
        find(text, "a.zip", is_makefile).iter().map(describe).collect()
    }

    #[test]
    fn a_command_is_found_with_the_folder_that_it_runs_in() {
        for (text, expected) in [
            ("pushd b\nzip -r ../b.zip *\npopd\npushd a\nzip -r ../a.zip *\n", r#"a: -r ["*"] []"#),
            ("(cd b && zip b.zip *)\r\n$ zip -jr a src/ \\\r\n  'my file' # all", r#": -rj ["src/", "my file"] []"#),
            ("cd a; run zip -q ../a.zip . -x '*.md' > /dev/null", r#"a: - ["."] ["*.md"]"#),
        ] {
            assert_eq!(found(text, false), [expected]);
        }
        assert_eq!(found("b:\n\tcd b && zip b.zip *\na:\n\t@zip a.zip x", true), [r#": - ["x"] []"#]);
        assert!(found("zip a.zip $FILES\n# zip a.zip x\nunzip a.zip x", false).is_empty());
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn every_command_that_is_found_has_inputs(text in r#"(zip |a\.zip |cd |popd|-x |[()\n;'"é$ ]|&&){0,20}"#) {
            prop_assert!(find(&text, "a.zip", false).iter().all(|command| !command.inputs.is_empty()));
        }
    }
}
