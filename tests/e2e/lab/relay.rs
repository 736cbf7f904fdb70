//! Stands between a Tollgate and the API server, and keeps some of its requests waiting.

use std::path::PathBuf;

use axum::{Router, body::Body, extract::Request};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use super::{api::CLIENT, *};

pub struct Relay {
    pub kubeconfig: PathBuf,
    is_open: watch::Sender<bool>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Relay {
    /// `is_held` gets each request's path and query. All are made as the administrator.
    pub fn holding(is_held: fn(&str) -> bool) -> Self {
        let (is_open, opened) = watch::channel(false);
        let client = CLIENT.clone();
        let forward = async move |request: Request| {
            let (mut parts, body) = request.into_parts();
            if is_held(&parts.uri.to_string()) {
                _ = opened.clone().wait_for(|it| *it).await;
            }
            parts.headers.remove("host");
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            client.send(Request::from_parts(parts, body.into())).await.unwrap().map(Body::new)
        };
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let serving = axum::serve(listener, Router::new().fallback(forward)).into_future();
        let server = api::RUNTIME.spawn(serving);

        let kubeconfig = PathBuf::from(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("relay-{}.kubeconfig", address.port()));
        let config = json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{address}")}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { kubeconfig, is_open, server }
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.server.abort();
        _ = std::fs::remove_file(&self.kubeconfig);
    }
}
