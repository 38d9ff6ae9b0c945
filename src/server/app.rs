//! The state behind the API and the dashboard.

use std::sync::Arc;

use super::{counters::Counters, health_index::HealthIndex, rate::Rates};
use crate::{store::Hashed, sync::Services};

pub struct App {
    pub(super) services: Arc<Services>,
    /// The token that the server was started with.
    pub(super) admin_token: Option<Hashed>,
    pub(super) health_index: Arc<HealthIndex>,
    pub(super) counters: Arc<Counters>,
    pub(super) rates: Rates,
}
