//! The small languages inside the two files: quantities, durations, days, cron lines and routes.

mod cron;
mod quantity;
mod route;
mod switch;
mod time;

pub use cron::Cron;
pub use quantity::{Cpu, Memory};
pub use route::{Host, Method, RoutePath};
pub use switch::{SCALAR_OR_NESTED, Switch, TextOr};
pub use time::{Day, Span};
