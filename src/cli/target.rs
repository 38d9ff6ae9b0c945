//! The flags that choose a stage or a preview in place of production.

use crate::server::api::status::Filter;
use model::names::{FunctionName, PreviewId, StageName};

#[derive(clap::Args, Clone, Copy)]
#[group(multiple = false)]
pub struct Target {
    /// This stage, in place of production
    #[arg(long, value_name = "NAME", requires = "subject")]
    pub stage: Option<StageName>,
    /// The preview of this pull request or run of `dev`, in place of production
    #[arg(long, value_name = "ID", requires = "subject")]
    pub preview: Option<PreviewId>,
}

impl Target {
    pub fn filter(self, function: Option<FunctionName>) -> Filter {
        Filter { function, stage: self.stage, preview: self.preview }
    }
}
