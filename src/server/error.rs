//! Why a request was not served.

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{cluster, store};
use model::text::causes;
use planner::operation::Declined;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
    /// The way out.
    pub hint: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_found(error: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    /// The answer is the same whether the tenant does not exist or is someone else's, so that no name leaks.
    pub fn no_tenant() -> Self {
        Self::not_found("there is no such tenant, or this token is not for it")
    }

    /// The details go to the log alone, since they can name hosts and other tenants.
    pub fn unavailable(what: &str, error: &dyn std::error::Error) -> Self {
        tracing::warn!(error = causes(error), "cannot answer a request");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot use {what}"))
            .hint("try again; the server's log has the cause")
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::unavailable("the database", &error)
    }
}

impl From<cluster::Error> for Refusal {
    fn from(error: cluster::Error) -> Self {
        Self::unavailable("Kubernetes", &error)
    }
}

impl From<cluster::RecordStoreError> for Refusal {
    fn from(error: cluster::RecordStoreError) -> Self {
        Self::unavailable("the records", &error)
    }
}

impl From<Declined> for Refusal {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Inapplicable { why, hint } => Self::new(StatusCode::CONFLICT, why).hint(hint),
            Declined::AdminsOnly(why) => Self::new(StatusCode::FORBIDDEN, why).hint("ask an admin"),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}
