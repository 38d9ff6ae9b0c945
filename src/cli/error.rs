//! The one place where an error becomes a message and an exit code.

use std::io;

use super::output;
use crate::{
    cluster, fission, forge, git, import, store,
    supervisor::TaskDied,
    sync::{ConfigError, StartError},
};
use model::{
    text::{causes, printable},
    yaml::Diagnostic,
};

const DOCTOR_HINT: &str = "`fission-gitops doctor` checks the cluster";

/// The exit codes, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Fine = 0,
    /// The input or a function failed, or is held.
    Failed = 1,
    /// The command was used wrongly.
    WrongCall = 2,
    Unreachable = 3,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Error {
    Message {
        exit: Exit,
        message: String,
        hint: Option<String>,
    },
    Problems(Vec<Diagnostic>),
    /// The reader of stdout closed it, as `head` does.
    ClosedPipe,
}

impl Error {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self::Message { exit, message: message.into(), hint: None }
    }

    pub fn hint(mut self, text: impl Into<String>) -> Self {
        if let Self::Message { hint, .. } = &mut self {
            *hint = Some(text.into());
        }
        self
    }

    pub fn report(self) -> Exit {
        match self {
            Self::ClosedPipe => Exit::Fine,
            Self::Problems(problems) => {
                output::problems(&problems);
                Exit::Failed
            }
            Self::Message { exit, message, hint } => {
                output::note(format!("error: {}", printable(&message)));
                if let Some(hint) = hint {
                    output::note(format!("help: {hint}"));
                }
                exit
            }
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::new(Exit::Failed, causes(&error))
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Invalid(problems) => Self::Problems(problems),
            ConfigError::Git(git::Error::Unreachable { .. }) => Self::new(Exit::Unreachable, causes(&error)),
            ConfigError::Token(_) => Self::new(Exit::WrongCall, causes(&error)),
            ConfigError::Git(_) => Self::new(Exit::Failed, causes(&error)),
        }
    }
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        let hint = match error {
            cluster::Error::Unreachable(_) => "the cluster comes from KUBECONFIG",
            _ => DOCTOR_HINT,
        };
        Self::new(Exit::Unreachable, causes(&error)).hint(hint)
    }
}

impl From<fission::Error> for Error {
    fn from(error: fission::Error) -> Self {
        match error {
            fission::Error::Cluster(error) => error.into(),
            _ => Self::new(Exit::Unreachable, causes(&error)).hint(DOCTOR_HINT),
        }
    }
}

impl From<import::Error> for Error {
    fn from(error: import::Error) -> Self {
        Self::new(Exit::Failed, causes(&error))
    }
}

impl From<TaskDied> for Error {
    fn from(death: TaskDied) -> Self {
        Self::new(Exit::Failed, death.to_string())
            .hint("this is a bug in fission-gitops; please report it with the log")
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Cluster(error) | StartError::Lease(cluster::LeaseError::Api(error)) => error.into(),
            StartError::Fission(error) => error.into(),
            StartError::Lease(held) => {
                Self::new(Exit::Failed, held.to_string()).hint("push to the repo and let it deploy, or stop it first")
            }
        }
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::new(if matches!(error, store::Error::Newer) { Exit::Failed } else { Exit::Unreachable }, causes(&error))
    }
}

impl From<forge::Error> for Error {
    fn from(error: forge::Error) -> Self {
        match error {
            forge::Error::Refused { status, .. } if status.is_client_error() => {
                Self::new(Exit::Failed, causes(&error)).hint("managing webhooks takes admin rights on the repo")
            }
            forge::Error::Unreachable(_) | forge::Error::RateLimited { .. } | forge::Error::Refused { .. } => {
                Self::new(Exit::Unreachable, causes(&error))
            }
            _ => Self::new(Exit::Failed, causes(&error)),
        }
    }
}
