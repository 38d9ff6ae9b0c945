//! Extractors whose complaints have the API's form.

use std::{marker::PhantomData, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;
use tokio::sync::SemaphorePermit;

use crate::server::{Refusal, body};

/// A query string.
pub struct Query<T>(pub T);

/// A JSON body.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| Refusal::bad_request(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = axum::Json::from_request(request, state).await;
        body.map(|body| Self(body.0)).map_err(|error| Refusal::new(error.status(), error.body_text()))
    }
}

/// A JSON body that may be large. It is read only when the handler asks, so that a refusal costs nothing.
pub struct LargeBody<T>(axum::body::Body, PhantomData<T>);

impl<T: DeserializeOwned> LargeBody<T> {
    pub async fn read(self) -> Result<(T, SemaphorePermit<'static>), Refusal> {
        let read = body::read(self.0, Duration::from_secs(60)).await;
        let (bytes, charged) = read.map_err(|(status, why)| Refusal::new(status, why))?;
        Ok((serde_json::from_slice(&bytes).map_err(|error| Refusal::bad_request(error.to_string()))?, charged))
    }
}

impl<T, S: Sync + Send> FromRequest<S> for LargeBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        Ok(Self(request.into_body(), PhantomData))
    }
}
