//! Reads large request bodies, within one budget of memory for all senders.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use futures::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::forge::webhook::MAX_BODY_BYTES;

/// In bytes.
static BUDGET: Semaphore = Semaphore::const_new(4 * MAX_BODY_BYTES);

/// The body, and its part of the budget, which is to be kept for as long as the body is.
pub type Charged = (Vec<u8>, SemaphorePermit<'static>);

pub async fn read(body: Body, deadline: Duration) -> Result<Charged, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20));
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let take = |bytes: usize| {
        let busy = |_| (StatusCode::SERVICE_UNAVAILABLE, "too many large requests are coming in".to_owned());
        BUDGET.try_acquire_many(bytes as u32).map_err(busy)
    };
    // The budget is charged as the bytes come, so that merely declaring a large body costs none of it.
    let receive = async {
        let (mut chunks, mut bytes, mut charged) = (body.into_data_stream(), Vec::new(), take(0)?);
        while let Some(chunk) = chunks.try_next().await.map_err(|it| (StatusCode::BAD_REQUEST, it.to_string()))? {
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            charged.merge(take(chunk.len())?);
            bytes.extend(chunk);
        }
        Ok((bytes, charged))
    };
    let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, "the body took too long".to_owned());
    tokio::time::timeout(deadline, receive).await.map_err(too_slow)?
}
