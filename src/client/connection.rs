//! Builds kube's client, and changes its options where kubectl reads a kubeconfig differently.

use std::{env, fs, net::IpAddr};

use http::Uri;
use kube::{
    Client, Config,
    client::{ClientBuilder, ConfigExt},
    config::AuthInfo,
};
use tower::{buffer::BufferLayer, util::MapResponseLayer};

use super::overload::with_status;

/// As many as kube's client buffers.
const MOST_QUEUED_REQUESTS: usize = 1024;

pub fn connect(mut config: Config) -> kube::Result<Client> {
    if is_loopback(&config.cluster_url) {
        config.proxy_url.take_if(|it| is_from_environment(it));
    }
    trim_token_file(&mut config.auth_info);
    // kube's builder runs a credential plugin three times, twice to see if it gives a certificate.
    // One that gives a token is kept from the builder, and gets a layer that renews the token.
    let plugin =
        config.auth_info.exec.is_some().then(|| config.auth_layer()).transpose()?.flatten();
    config.auth_info.exec.take_if(|_| plugin.is_some());
    let builder = ClientBuilder::try_from(config)?.with_layer(&MapResponseLayer::new(with_status));
    Ok(match plugin {
        Some(plugin) => {
            builder.with_layer(&BufferLayer::new(MOST_QUEUED_REQUESTS)).with_layer(&plugin).build()
        }
        None => builder.build(),
    })
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

/// As opposed to a kubeconfig's `proxy-url`, which holds for a loopback address too.
fn is_from_environment(proxy: &Uri) -> bool {
    let values = ["HTTPS_PROXY", "https_proxy"].into_iter().flat_map(env::var);
    values.flat_map(|it| it.parse::<Uri>()).any(|it| it == *proxy)
}

/// kube would put a final newline into the header, and fail. Such a file is read only this once.
fn trim_token_file(user: &mut AuthInfo) {
    let file = user.token_file.as_ref().filter(|_| user.token.is_none());
    if let Some(token) = file.and_then(|it| fs::read_to_string(it).ok())
        && token.trim() != token
    {
        user.token = Some(token.trim().into());
    }
}
