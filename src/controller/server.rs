//! The probe and metrics endpoints.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::{Metrics, SharedCache};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the controller is waiting for, if anything.
pub struct Readiness(Mutex<Option<String>>);

impl Readiness {
    pub fn waiting_for(obstacle: &str) -> Self {
        Self(Mutex::new(Some(obstacle.into())))
    }

    pub fn wait_for(&self, obstacle: String) {
        *self.0.lock() = Some(obstacle);
    }

    pub fn set_ready(&self) {
        *self.0.lock() = None;
    }
}

type Server = BoxFuture<'static, Result<()>>;

pub async fn health(addresses: &[SocketAddr], health: Arc<Readiness>) -> Result<Server> {
    let ready = async move || match &*health.0.lock() {
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {obstacle}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
    bind("--health-addr", addresses, routes).await
}

pub async fn metrics(
    addresses: &[SocketAddr],
    metrics: Arc<Metrics>,
    cache: Arc<SharedCache>,
) -> Result<Server> {
    let page = async move || {
        metrics.prepare_scrape().await;
        let page = metrics.render(&cache).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        page.map(|it| ([(CONTENT_TYPE, OPEN_METRICS)], it))
    };
    bind("--metrics-addr", addresses, Router::new().route("/metrics", get(page))).await
}

pub async fn extender(addresses: &[SocketAddr], routes: Router) -> Result<Server> {
    if addresses.iter().any(|it| !it.ip().is_loopback()) {
        tracing::warn!(
            "--extender-addr is not loopback, and whoever reaches it can have images looked up with any pull secret"
        );
    }
    bind("--extender-addr", addresses, routes).await
}

async fn bind(flag: &str, addresses: &[SocketAddr], routes: Router) -> Result<Server> {
    let listener = TcpListener::bind(addresses)
        .await
        .with_context(|| format!("cannot listen on {flag} {addresses:?}"))?;
    tracing::info!(flag, address = %listener.local_addr()?, "listening");
    Ok(Box::pin(async { Ok(axum::serve(listener, routes).await?) }))
}
