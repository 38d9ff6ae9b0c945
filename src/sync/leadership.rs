//! Whether this process is the one that writes to the cluster.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Lease, Writer};

#[derive(Clone)]
pub(crate) struct Leadership {
    pub(super) lease: Arc<Lease>,
    /// Cancelled when the program is asked to stop.
    pub stopping: CancellationToken,
}

impl Leadership {
    /// Whether this process may begin a write now.
    pub fn leads(&self) -> bool {
        self.lease.is_held() && !self.stopping.is_cancelled()
    }

    /// A writer whose writes are sent only while this process holds the Lease.
    pub(super) fn fence(&self, writer: &Writer) -> Writer {
        let lease = self.lease.clone();
        Writer { api: writer.api.fenced(move || lease.is_held()), cache: writer.cache.clone() }
    }

    /// A number that goes up each time this process takes the Lease.
    pub(super) fn term(&self) -> u64 {
        self.lease.term()
    }

    pub(super) fn terms(&self) -> watch::Receiver<u64> {
        self.lease.terms()
    }
}
