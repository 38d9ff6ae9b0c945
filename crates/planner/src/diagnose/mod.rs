//! Reads the one line that matters out of a log or a message from Kubernetes.

mod tracebacks;

pub use tracebacks::{Traceback, tracebacks};

use super::{Cause, CauseKind, Fault};
use model::{
    limits,
    release::{AdapterKind, Recipe},
    text::{one_line, printable, tail},
};

/// Where Fission unpacks a function.
const CODE_DIR: &str = "/userfunc/deployarchive/";

/// Lines that Fission adds around a build's own output. None of them names a cause.
const WRAPPERS: [&str; 6] = [
    "Error building deployment package",
    "error building source package",
    "error waiting for cmd",
    "Internal error",
    "=====",
    "command=",
];

pub fn with_log(cause: Cause, log: &str) -> Fault {
    Fault { cause: Box::new(cause), log: printable(tail(log, limits::LOG_BYTES)).into() }
}

/// Puts the place of a packed file in the repo on `cause`.
fn located(cause: Cause, recipe: &Recipe, packed: &str, line: usize) -> Cause {
    let path = recipe.origin_of(packed);
    Cause { line: path.as_ref().map(|_| line), file: path.map(|path| one_line(path.as_str(), 200).into()), ..cause }
}

/// `file:12…` or `file:[12,…` or `file(12,…`, and whatever follows the position.
fn position(text: &str) -> Option<(&str, usize, &str)> {
    let (file, rest) = text.split_once([':', '('])?;
    let rest = rest.trim_start_matches('[');
    let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
    let after = rest[digits..].trim_start_matches(|c: char| c.is_ascii_digit() || ":,]) ".contains(c));
    let is_file = file.contains('.') && !file.contains(' ');
    Some((file, rest[..digits].parse().ok().filter(|_| is_file)?, after))
}

pub fn build(log: &str, recipe: &Recipe) -> Fault {
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let own = || lines.iter().copied().filter(|line| !WRAPPERS.iter().any(|wrapper| line.contains(wrapper)));
    let failed = |message: &str| Cause::new(CauseKind::Build, message, "fix it and push; the log has the whole build");
    // Builders work in `/packages/<random name>/`.
    let in_source = |file: &str| {
        file.strip_prefix("/packages/").and_then(|it| it.split_once('/')).map_or(file, |(_, rest)| rest).to_owned()
    };

    let rustc = lines.windows(2).find_map(|pair| {
        let (file, line, _) = position(pair[1].strip_prefix("--> ")?).filter(|_| pair[0].starts_with("error"))?;
        Some(located(failed(pair[0]), recipe, &in_source(file), line))
    });
    let compiler = || {
        let placed = own().filter_map(|line| position(line.trim_start_matches("[ERROR] ")));
        let mut errors =
            placed.filter(|(_, _, message)| !message.is_empty() && !message.to_lowercase().contains("warning"));
        errors.next().map(|(file, line, message)| located(failed(message), recipe, &in_source(file), line))
    };
    let package_manager = || {
        let is_detail =
            |line: &&str| !line.contains(" code ") && !line.contains("complete log") && line.split(' ').count() > 3;
        let pip = own().rfind(|line| line.starts_with("ERROR: ") && !line.contains("for help visit"));
        pip.or_else(|| {
            own().filter(is_detail).find(|line| line.starts_with("npm error") || line.starts_with("npm ERR!"))
        })
        .map(failed)
    };
    let is_fissions =
        ["Error fetching source package", "Error uploading deployment package", "environment does not exist"];
    let infrastructure =
        lines.iter().find(|line| is_fissions.iter().any(|it| line.to_lowercase().contains(&it.to_lowercase())));
    let killed = || {
        let hint = "make the build need less than 2Gi";
        log.contains("signal: killed")
            .then(|| Cause::new(CauseKind::OutOfMemory, "the build was killed for using too much memory", hint))
    };
    let exited = || {
        let status = lines.iter().find_map(|line| line.split_once("exit status ")?.1.split(['"', ':', ' ']).next());
        let ending = status.map_or("failed".to_owned(), |status| format!("exited with status {status}"));
        failed(&match own().next_back() {
            Some(line) => format!("the build {ending} after printing: {line}"),
            None => format!("the build {ending}, and printed nothing"),
        })
    };
    let cause = rustc
        .or_else(compiler)
        .or_else(package_manager)
        .or_else(killed)
        .or_else(|| infrastructure.map(Cause::infrastructure));
    with_log(cause.unwrap_or_else(exited), log)
}

/// Whether `line` is the last of a traceback, such as `ModuleNotFoundError: No module named 'x'`.
fn exception(line: &str) -> Option<&str> {
    let name = line.split([':', ' ']).next()?;
    let is_name = name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
    (is_name && (name.ends_with("Error") || name.ends_with("Exception")) && line.contains(':')).then_some(line)
}

/// The packed file and the line of a frame in a Python traceback, if it is in the function's own code.
fn python_frame(line: &&str) -> Option<(String, usize)> {
    let (file, rest) = line.trim().strip_prefix("File \"")?.strip_prefix(CODE_DIR)?.split_once("\", line ")?;
    Some((file.to_owned(), rest.split(',').next()?.parse().ok()?)).filter(|(file, _)| !is_adapter(file))
}

fn is_adapter(file: &str) -> bool {
    AdapterKind::ALL.iter().any(|kind| kind.file() == file)
}

/// The same for the runtimes that write a place as `file:line`.
fn node_frame(line: &&str) -> Option<(String, usize)> {
    position(line.split_once(CODE_DIR)?.1)
        .filter(|(file, ..)| !is_adapter(file))
        .map(|(file, line, _)| (file.to_owned(), line))
}

/// Why a function did not start, from its runtime's `log` and from what Fission said.
pub fn start(log: &str, reply: &str, recipe: Option<&Recipe>, entrypoint: &str) -> Fault {
    let lines: Vec<_> = log.lines().collect();
    // A traceback that the code printed and got over comes before the one that stopped it.
    let raised = lines.iter().enumerate().rev().find_map(|(index, line)| Some((index, exception(line)?)));
    let cause = raised.map(|(index, message)| {
        let frame = lines[..index].iter().rev().find_map(python_frame).or_else(|| lines.iter().find_map(node_frame));
        let cause = Cause::new(
            CauseKind::Code,
            message.replace(CODE_DIR, ""),
            "fix it and push; the log has the whole traceback",
        );
        let is_lookup = ["No module named", "has no attribute", "Cannot find module", "not found"]
            .iter()
            .any(|it| message.contains(it));
        match (frame, recipe) {
            (Some((file, line)), Some(recipe)) => located(cause, recipe, &file, line),
            (None, Some(_)) if is_lookup && !message.contains(" imported from ") => {
                no_entrypoint(entrypoint, &cause.message)
            }
            _ => cause,
        }
    });
    let whole = format!("{log}\n{reply}");
    with_log(cause.unwrap_or_else(|| unexplained(&whole, reply, &lines, entrypoint)), whole.trim())
}

fn no_entrypoint(entrypoint: &str, detail: &str) -> Cause {
    let message = format!("the entrypoint `{entrypoint}` was not found: {detail}");
    Cause::new(CauseKind::Entrypoint, message, "set `entrypoint` to a module and function that exist")
}

fn unexplained(whole: &str, reply: &str, lines: &[&str], entrypoint: &str) -> Cause {
    let lower = whole.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    if has(&["secret was not found", "error getting secret"])
        || (has(&["must be in same namespace"]) && has(&["secret "]))
    {
        let hint = "commit it under `secrets/`, or ask an admin to make it in the tenant's namespace";
        Cause::new(CauseKind::MissingData, "a secret that the function names does not exist", hint)
    } else if has(&["is a symlink; refusing"]) {
        let hint = "have the build copy the file in its place";
        Cause::new(CauseKind::Build, format!("Fission cannot unpack an archive that has a symlink: {reply}"), hint)
    } else if has(&["error downloading", "failed to download", "checksum validation failed", "connection refused"])
        || lines.is_empty()
    {
        Cause::infrastructure(reply)
    } else if has(&["user code load"]) {
        // Node loaded the module and found no such export, or found no such module.
        no_entrypoint(entrypoint, "no module exports it")
    } else {
        // The log's last line is as likely to be a greeting, so only one that speaks of an error is quoted.
        let logged = lines.iter().rfind(|line| line.to_lowercase().contains("error"));
        let message = format!("the function could not be loaded: {}", logged.unwrap_or(&reply));
        Cause::new(CauseKind::Code, message, "fix it and push; the log has the rest")
    }
}

/// What a pod's fetcher, which loads the function into the runtime, has logged of a failure to do so.
pub fn fetcher_error(log: &str) -> Option<String> {
    let entries = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let mut failures = entries.filter(|entry| crate::json::string(&entry["msg"]).starts_with("error specializing"));
    failures.next().map(|entry| crate::json::string(&entry["error"]).to_owned())
}

/// Why a controller could not create a pod.
pub fn refusal(message: &str) -> Cause {
    let detail = message.split_once("is forbidden: ").map_or(message, |(_, detail)| detail);
    if detail.contains("exceeded quota") {
        let detail = detail.split_once(", ").map_or(detail, |(_, amounts)| amounts);
        Cause::new(
            CauseKind::Quota,
            format!("the quota is used up: {detail}"),
            "lower `resources` or `scale`, or ask an admin for a larger plan",
        )
    } else if detail.contains("violates PodSecurity") {
        Cause::new(
            CauseKind::PodSecurity,
            detail,
            "an admin must make the runtime's pods meet the namespace's Pod Security level",
        )
    } else {
        Cause { kind: CauseKind::Rejected, ..Cause::infrastructure(format!("a pod could not be created: {detail}")) }
    }
}

/// Why a container is waiting or has ended, if that is a failure.
pub fn container(reason: &str, message: &str, image: &str) -> Option<Cause> {
    Some(match reason {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => Cause::new(
            CauseKind::Image,
            format!("the image `{image}` cannot be pulled"),
            "check its name and tag, and the pull secret",
        ),
        "OOMKilled" => Cause::new(
            CauseKind::OutOfMemory,
            "the function ran out of memory while starting",
            "raise `resources.memory`",
        ),
        "CreateContainerConfigError" => {
            Cause::new(CauseKind::MissingData, message, "commit it, or ask an admin to make it")
        }
        "CrashLoopBackOff" | "RunContainerError" | "StartError" => {
            Cause::new(CauseKind::Code, format!("the container of `{image}` keeps exiting"), "the log may say why")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe() -> Recipe {
        let (tree, include) = ("0".repeat(40).parse().unwrap(), vec!["shared/lib".parse().unwrap()]);
        Recipe { include, ..Recipe::of(tree, "orders".parse().unwrap()) }
    }

    fn told(fault: Fault) -> String {
        format!("{:?} {}", fault.cause.kind, fault.cause)
    }

    #[test]
    fn a_start_up_log_gives_its_file_line_and_error() {
        let python = |frames: &str, error: &str| {
            format!(
                "[x] ERROR in app: Exception on /v2/specialize [POST]\nTraceback (most recent call last):\n  File \"/app/server.py\", line 70, in load\n{frames}{error}\n"
            )
        };
        let frames = "  File \"/userfunc/deployarchive/main.py\", line 1, in <module>\n  File \"/userfunc/deployarchive/lib/db.py\", line 4, in <module>\n";
        let masked = "user code load error: Error [ERR_MODULE_NOT_FOUND]: Cannot find module '/userfunc/deployarchive/index' imported from /usr/src/app/server.js\n";
        for (log, expected) in [
            (python(frames, "KeyError: 'URL'"), "Code shared/lib/db.py:4 KeyError: 'URL'"),
            (
                python("", "ValueError: got over") + &python(frames, "KeyError: 'URL'"),
                "Code shared/lib/db.py:4 KeyError: 'URL'",
            ),
            (
                python("", "ModuleNotFoundError: No module named 'e'"),
                "Entrypoint the entrypoint `e` was not found: ModuleNotFoundError: No module named 'e'",
            ),
            (
                format!(
                    "{masked}/userfunc/deployarchive/index.js:2\nconst = 1;\n\nSyntaxError: Unexpected token '='\n"
                ),
                "Code orders/index.js:2 SyntaxError: Unexpected token '='",
            ),
            (masked.to_owned(), "Entrypoint the entrypoint `e` was not found: no module exports it"),
        ] {
            assert_eq!(told(start(&log, "specialization failed", Some(&recipe()), "e")), expected);
        }
        let greeting = "runtime listening on port 8888\n";
        assert_eq!(
            told(start(greeting, "error specializing: it is too large", Some(&recipe()), "e")),
            "Code the function could not be loaded: error specializing: it is too large"
        );
        let misreported =
            "error creating service for function: secret db must be in same namespace as function namespace";
        assert_eq!(start("", misreported, Some(&recipe()), "e").cause.kind, CauseKind::MissingData);
    }

    #[test]
    fn a_build_log_gives_the_error_and_not_fissions_wrapping() {
        for (log, expected) in [
            ("# shorten\n./main.go:5:2: undefined: x", "orders/main.go:5 undefined: x"),
            (
                "warning: unused\n --> a.rs:1:1\nerror[E0425]: cannot find `x`\n --> src/b.rs:3:5",
                "orders/src/b.rs:3 error[E0425]: cannot find `x`",
            ),
            ("[ERROR] /packages/p-1/src/A.java:[7,9] cannot find symbol", "orders/src/A.java:7 cannot find symbol"),
            (
                "ERROR: Could not find a version\nERROR: No matching distribution found for x",
                "ERROR: No matching distribution found for x",
            ),
            ("npm error code E404\nnpm error 404 Not Found - x", "npm error 404 Not Found - x"),
            (
                "step one\nthe tests did not pass",
                "the build exited with status 1 after printing: the tests did not pass",
            ),
        ] {
            let log = format!(
                "{log}\nerror building source package: error waiting for cmd \"build\": exit status 1\nError building deployment package: Internal error\n"
            );
            assert_eq!(told(build(&log, &recipe())), format!("Build {expected}"));
        }
    }

    #[test]
    fn a_refused_pod_is_told_apart_by_who_refused_it() {
        let kind = |detail: &str| refusal(&format!("pods \"p\" is forbidden: {detail}")).kind;
        assert_eq!(kind("exceeded quota: fission-gitops, requested: requests.memory=1Gi"), CauseKind::Quota);
        assert_eq!(kind("violates PodSecurity \"restricted:latest\": runAsNonRoot != true"), CauseKind::PodSecurity);
        assert_eq!(kind("pod rejected: RuntimeClass \"gvisor\" not found"), CauseKind::Rejected);
    }
}
