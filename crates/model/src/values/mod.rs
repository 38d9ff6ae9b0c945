//! Value types of `function.yaml` and `platform.yaml`: quantities, durations, days, cron lines and routes.

mod cron;
mod quantity;
mod route;
mod time;

pub use cron::Cron;
pub use quantity::{Cpu, Memory};
pub use route::{Host, Method, RoutePath};
pub use time::{Day, Span};
