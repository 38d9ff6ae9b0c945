//! The small languages inside the two files: quantities, durations, days, cron lines and routes.

mod cron;
mod quantity;
mod route;
mod time;

pub use cron::Cron;
pub use quantity::{Cpu, Memory};
pub use route::{Host, Method, RoutePath};
pub use time::{Day, Span};
