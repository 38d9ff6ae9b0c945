//! The dashboard's buttons, which take the same steps as the API.

use axum::{
    Form,
    extract::{
        Path,
        rejection::{FormRejection, PathRejection},
    },
    response::Redirect,
};

use super::{Failure, parts::Links, session::Visit};
use crate::server::api::operations::{self, Control, Step, to_the_end};

pub async fn take(
    Visit(access): Visit,
    path: Result<Path<(String, Control)>, PathRejection>,
    form: Result<Form<Step>, FormRejection>,
) -> Result<Redirect, Failure> {
    let Path((_, control)) = path?;
    let Form(mut step) = form?;
    step.until.take_if(|until| until.is_empty());
    let links = Links::new(&access, access.target(step.stage, step.preview)?);
    let back = step.function.as_ref().map_or(access.home(), |function| links.function(function));
    to_the_end(async move { operations::take(&access, control, step).await }).await?;
    Ok(Redirect::to(&back))
}
