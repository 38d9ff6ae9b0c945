//! Value types of `function.yaml` and `platform.yaml`: quantities, times, cron lines, routes and requests.

mod cron;
mod percent;
mod quantity;
mod request;
mod route;
mod tag;
mod time;
mod windows;

pub use cron::Cron;
pub use percent::Percent;
pub use quantity::{Cpu, Memory};
pub use request::{HeaderName, HeaderValue, RequestPath};
pub use route::{Host, Method, RoutePath};
pub use tag::TagPattern;
pub use time::{Day, Span};
pub use windows::Windows;
