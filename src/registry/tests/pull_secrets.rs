//! The controller's look-ups, whose credentials come from the API server.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;
use crate::{
    api::kinds::KueueVersion,
    client::{self, Kubernetes},
    compat::{ImagePatterns, Inspected, SpecIndex},
    model::fixtures::pod,
};

/// Looks up a private image while the API server answers its first request with `status`.
async fn despite(
    status: StatusCode,
    client: fn(RegistrySettings) -> anyhow::Result<Client>,
) -> Inspected {
    let ((registry, _), api_server) = (Mock::with_image().await, Mock::start().await);
    registry.intercept(|it| (!shows(it, GOOD)).then_some(StatusCode::UNAUTHORIZED));
    let config = json!({"auths": {&registry.address: {"username": "u", "password": "p"}}});
    let secret = json!({
        "metadata": {"name": "login"},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())},
    });
    api_server.put("login", secret);
    fail_at_first(&api_server, 1, status);

    let client = client(settings_for(&[&registry])).unwrap();
    let config = kube::Config::new(format!("http://{}", api_server.address).parse().unwrap());
    let kubernetes = Kubernetes::new(client::connect(config).unwrap(), KueueVersion::V1beta2);
    let mut pod = pod("");
    pod.pull_secrets = vec!["login".into()];
    pod.template.containers[0].image = registry.image();
    let (unchecked, specs) = (ImagePatterns::default(), SpecIndex::default());
    let found = lookup::images_of(&pod, &unchecked, &specs, &client, &kubernetes).await;
    found[0].inspected.clone().unwrap()
}

#[tokio::test]
async fn the_controller_reads_a_secret_again_if_the_api_server_failed_but_not_if_it_refused() {
    assert!(despite(StatusCode::INTERNAL_SERVER_ERROR, Client::new).await.is_ok());
    let error = despite(StatusCode::FORBIDDEN, Client::new).await.unwrap_err();
    assert!(error.ends_with("Tollgate may not read Secrets"), "{error}");
}

#[tokio::test]
async fn a_command_says_that_the_api_server_failed() {
    let error = despite(StatusCode::INTERNAL_SERVER_ERROR, Client::for_command).await.unwrap_err();
    assert!(error.ends_with("the API server did not give it"), "{error}");
}
