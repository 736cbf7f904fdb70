//! Stands between a Tollgate and the API server, and holds up or fails some of its requests.

use std::{path::PathBuf, sync::Arc};

use axum::{Router, body::Body, extract::Request, http::StatusCode};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use super::{api::CLIENT, *};

pub struct Relay {
    pub kubeconfig: PathBuf,
    is_open: watch::Sender<bool>,
    /// Part of the address of the next request that is to fail.
    failing: Arc<Mutex<Option<&'static str>>>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Relay {
    /// `is_held` gets each request's path and query. All are made as the administrator.
    pub fn holding(is_held: fn(&str) -> bool) -> Self {
        let (is_open, opened) = watch::channel(false);
        let failing = Arc::<Mutex<Option<&str>>>::default();
        let (client, to_fail) = (CLIENT.clone(), failing.clone());
        let forward = async move |request: Request| {
            let (mut parts, body) = request.into_parts();
            let address = parts.uri.to_string();
            if to_fail.lock().take_if(|it| address.contains(*it)).is_some() {
                return Err(StatusCode::BAD_GATEWAY);
            }
            if is_held(&address) {
                _ = opened.clone().wait_for(|it| *it).await;
            }
            parts.headers.remove("host");
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            Ok(client.send(Request::from_parts(parts, body.into())).await.unwrap().map(Body::new))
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
        Self { kubeconfig, is_open, failing, server }
    }

    /// Waits for a request whose path or query holds `part`, and fails it.
    pub fn fail_once(&self, part: &'static str) {
        *self.failing.lock() = Some(part);
        until("a request to fail", || self.failing.lock().is_none());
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
