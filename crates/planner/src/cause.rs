//! Why a function is not running what git asks for.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use model::{text::one_line, yaml::Diagnostic};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub kind: CauseKind,
    /// One line.
    pub message: String,
    /// The way out.
    pub hint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

/// A fixed vocabulary, fit for metric labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CauseKind {
    Manifest,
    Plan,
    Unsupported,
    Build,
    Builder,
    Code,
    Entrypoint,
    /// One of the function's `checks` did not get its answer.
    Check,
    /// The release did worse with real calls than the one before it, and was taken back.
    Calls,
    /// Someone ended its gradual rollout.
    Aborted,
    MissingData,
    Image,
    Quota,
    OutOfMemory,
    PodSecurity,
    RouteConflict,
    /// The API server refused an object.
    Rejected,
    /// Another controller keeps undoing the repair of an object.
    Contested,
    Deadline,
    /// Kubernetes or Fission did not answer as it should.
    Infrastructure,
    Namespace,
    Deletion,
    Rollout,
    Suspended,
    Signature,
    /// The code has not been live in the stage that production requires.
    Stage,
    /// It is outside the hours in which production may be deployed.
    Window,
    /// The target's host cannot be served as the platform file asks.
    Domain,
}

impl CauseKind {
    /// Whether trying the same release again can help.
    pub fn may_pass(self) -> bool {
        matches!(
            self,
            Self::Builder
                | Self::Image
                | Self::Quota
                | Self::MissingData
                | Self::Rejected
                | Self::Contested
                | Self::Infrastructure
        )
    }
}

impl Cause {
    pub fn new(kind: CauseKind, message: impl AsRef<str>, hint: impl Into<String>) -> Self {
        Self { kind, message: one_line(message.as_ref(), 400), hint: hint.into(), file: None, line: None }
    }

    pub fn infrastructure(message: impl AsRef<str>) -> Self {
        Self::new(CauseKind::Infrastructure, message, "an admin can look into it with `fission-gitops doctor`")
    }
}

impl From<&Diagnostic> for Cause {
    fn from(problem: &Diagnostic) -> Self {
        let cause = Self::new(CauseKind::Manifest, &problem.message, problem.hint.clone().unwrap_or_default());
        Self { file: Some(problem.file.clone()), line: problem.position.map(|position| position.line), ..cause }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line} {}", self.message),
            (Some(file), None) => write!(f, "{file}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

/// A cause, with the log that it was read from.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub cause: Box<Cause>,
    pub log: Arc<str>,
}

impl Fault {
    pub fn infrastructure(error: impl std::error::Error) -> Self {
        Cause::infrastructure(model::text::causes(&error)).into()
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self { cause: Box::new(cause), log: Arc::default() }
    }
}
