//! Why Fission could not be found, configured or called.

use crate::cluster;
use model::names::Namespace;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("the cluster lacks Fission's CRDs; install them first")]
    NoCrds,
    #[error("Fission is installed in {0:?}; say which with `fission.namespace`")]
    SeveralInstallations(Vec<Namespace>),
    #[error("Fission's components did not restart in time")]
    RestartTimedOut,
    #[error("the program is stopping")]
    Stopping,
    /// A call to the executor or to the storage service failed.
    #[error("Fission's {service} {what}")]
    Service { service: &'static str, what: String },
}
