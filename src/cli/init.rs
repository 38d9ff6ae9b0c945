//! `init`: writes a working function to start from.

use std::{fs, io::Write, path::PathBuf};

use super::{Error, Exit, output};
use crate::git::Worktree;
use model::{manifest, names::FunctionName, text::suggest};

/// A runtime, what its `function.yaml` needs besides its name, and its files.
type Starter = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

macro_rules! files {
    ($runtime:literal: $($file:literal),+) => {
        &[$(($file, include_str!(concat!("starters/", $runtime, "/", $file, ".txt")))),+]
    };
}

const STARTERS: [Starter; 10] = [
    ("python", "", files!("python": "main.py")),
    ("python-fastapi", "", files!("python-fastapi": "main.py")),
    ("nodejs", "", files!("nodejs": "index.js")),
    ("go", "", files!("go": "main.go", "go.mod")),
    ("jvm", "entrypoint: example.Hello\n", files!("jvm": "pom.xml", "src/main/java/example/Hello.java")),
    ("ruby", "", files!("ruby": "main.rb")),
    ("php", "", files!("php": "index.php")),
    ("rust", "", files!("rust": "handler.rs")),
    ("dotnet8", "", files!("dotnet8": "MyFunction.cs", "MyFunction.csproj")),
    ("binary", "", files!("binary": "main.sh")),
];

const CHECK: &str =
    "# A new release must answer this call of its first route before it gets any traffic.\nchecks:\n  - status: 200\n";

#[derive(clap::Args)]
pub struct Args {
    /// The function's folder, which also names it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// python, python-fastapi, nodejs, go, jvm, ruby, php, rust, dotnet8 or binary
    #[arg(long)]
    runtime: String,
}

pub fn run(Args { dir, runtime }: Args) -> Result<Exit, Error> {
    let unknown = || {
        Error::new(Exit::WrongCall, format!("unknown runtime `{runtime}`"))
            .hint(suggest(&runtime, STARTERS.map(|it| it.0)))
    };
    let (runtime, settings, files) =
        STARTERS.into_iter().find(|it| it.0.eq_ignore_ascii_case(&runtime)).ok_or_else(unknown)?;
    let names = manifest::FILE_NAMES.into_iter().chain(files.iter().map(|(name, _)| *name));
    if let Some(existing) = names.map(|name| dir.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::new(Exit::Failed, format!("{} exists, so nothing was written", existing.display()))
            .hint("name a new folder"));
    }
    let folder = dir.canonicalize().or_else(|_| std::path::absolute(&dir))?;
    let name = FunctionName::from_folder(&folder.file_name().unwrap_or_default().to_string_lossy());
    let name = name
        .map_err(|error| Error::new(Exit::WrongCall, error.to_string()).hint("choose another name for the folder"))?;
    // Git does not record the name of a repo's root folder, so a function there must name itself.
    let is_inside_repo = Worktree::top(&folder).is_some_and(|top| top != folder);
    let naming = if is_inside_repo { String::new() } else { format!("name: {name}\n") };
    let manifest = format!("{naming}runtime: {runtime}\n{settings}{CHECK}");
    for (file, text) in [(manifest::FILE_NAMES[0], manifest.as_str())].iter().chain(files) {
        let path = dir.join(file);
        fs::create_dir_all(path.parent().unwrap_or(&dir))?;
        fs::File::create_new(&path)?.write_all(text.as_bytes())?;
        output::note(format!("wrote {}", path.display()));
    }
    output::note(format!("commit and push it, and it answers GET /<tenant>/{name}"));
    Ok(Exit::Fine)
}
