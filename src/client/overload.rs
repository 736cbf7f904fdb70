//! API Priority and Fairness turns a request away with a 429 in plain text. Its `Retry-After` is only
//! in a header, and kube's errors keep no headers.

use http::{
    Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::Either;
use kube::client::Body;
use serde_json::json;

/// Makes every 429 a Status that says how long to wait.
///
/// A 429 in JSON, such as that of a PodDisruptionBudget, is a Status already and stays as it is.
pub fn with_status<B>(mut response: Response<B>) -> Response<Either<B, Body>> {
    let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
    if response.status() != StatusCode::TOO_MANY_REQUESTS
        || header(CONTENT_TYPE).is_some_and(|it| it.starts_with("application/json"))
    {
        return response.map(Either::Left);
    }
    let seconds = header(RETRY_AFTER).and_then(|it| it.parse::<u32>().ok()).unwrap_or(1);
    let status = json!({
        "status": "Failure",
        "code": 429,
        "reason": "TooManyRequests",
        "message": "the API server has too many requests",
        "details": {"retryAfterSeconds": seconds},
    });
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|_| Either::Right(status.to_string().into_bytes().into()))
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use axum::{Router, response::IntoResponse};
    use kube::Config;
    use parking_lot::Mutex;

    use super::{
        super::{Kubernetes, Selector, connect, retry_after},
        *,
    };
    use crate::api::kinds::{Kind, KueueVersion};

    /// An API server that answers 429 so many times, and then with an empty list.
    async fn refusing(times: usize, headers: [&'static str; 2], body: String) -> Kubernetes {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let headers = [(CONTENT_TYPE, headers[0]), (RETRY_AFTER, headers[1])];
        let refusals =
            Arc::new(Mutex::new(vec![(StatusCode::TOO_MANY_REQUESTS, headers, body); times]));
        let answer = move || {
            let refusal = refusals.lock().pop().map(IntoResponse::into_response);
            let list = r#"{"metadata": {"resourceVersion": "7"}, "items": []}"#;
            std::future::ready(refusal.unwrap_or(list.into_response()))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        let mut config = Config::new(url.parse().unwrap());
        config.default_retry = false;
        Kubernetes::new(connect(config).unwrap(), KueueVersion::V1beta2)
    }

    async fn overloaded(times: usize, seconds: &'static str) -> Kubernetes {
        refusing(times, ["text/plain; charset=utf-8", seconds], "Too many requests".into()).await
    }

    #[tokio::test]
    async fn a_plain_429_gives_its_pause_to_a_write_and_to_a_call_of_kubes_own() {
        let kubernetes = overloaded(1, "1").await;
        let error = kubernetes.object(Kind::Pod, "a", "b").merge(json!({})).await.unwrap_err();
        assert_eq!((error.pause(), error.is_transient()), (Some(Duration::from_secs(1)), true));

        let error = overloaded(1, "16").await.client.apiserver_version().await.unwrap_err();
        assert_eq!(retry_after(&error), Duration::from_secs(16));
    }

    #[tokio::test]
    async fn a_list_is_tried_again_but_not_for_ever() {
        for (times, expected) in [(4, Ok(())), (5, Err(Some(429)))] {
            let kubernetes = overloaded(times, "0").await;
            let outcome = kubernetes.list(Kind::Pod, "", &Selector::default(), drop).await;
            assert_eq!(outcome.map_err(|it| it.code()), expected);
        }
    }

    #[tokio::test]
    async fn a_disruption_budget_is_not_taken_for_overload() {
        let causes = json!([{"reason": "DisruptionBudget", "message": "needs 1 healthy pod"}]);
        let status = json!({"code": 429, "details": {"causes": causes, "retryAfterSeconds": 10}});
        let kubernetes = refusing(1, ["application/json", "10"], status.to_string()).await;
        let error = kubernetes.object(Kind::Pod, "a", "b").evict("uid", true).await.unwrap_err();
        assert_eq!(error.pause(), None);
        assert_eq!(error.caused_by("DisruptionBudget"), Some("needs 1 healthy pod"));
    }
}
