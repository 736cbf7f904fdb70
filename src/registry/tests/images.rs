//! From a name to its platforms.

use super::*;
use crate::{
    compat::{Config, NodePlatforms},
    model::fixtures::labels,
};

fn nested(index: &str) -> Value {
    json!({"digest": index, "mediaType": "application/vnd.oci.image.index.v1+json"})
}

#[tokio::test]
async fn attestations_are_skipped_nested_indexes_followed_and_a_digest_beats_a_tag() {
    let (mock, inner) = Mock::with_image().await;
    let outer =
        mock.put("", json!({"manifests": [entry("aarch64"), entry("s390x"), nested(&inner)]}));
    let found = anonymous(&client(&[&mock]), &format!("{}@{outer}", mock.image())).await;
    assert_eq!(found.unwrap().platforms(), "linux/amd64, linux/arm64, linux/s390x");
}

#[tokio::test]
async fn a_second_look_up_gets_no_manifest_again() {
    let (mock, _) = Mock::with_image().await;
    let client = client(&[&mock]);
    for _ in 0..2 {
        assert_eq!(artifacts(anonymous(&client, &mock.image()).await), ["none", "none"]);
    }
    assert_eq!(mock.count("HEAD /v2/app/manifests/1"), 2);
    assert_eq!(mock.count("GET /v2/app/manifests"), 1);
}

#[tokio::test]
async fn endless_and_false_answers_are_cut_short() {
    let (mock, _) = Mock::with_image().await;
    let refused = async |why| assert_eq!(mock.inspect().await, Err(Error::BadAnswer(why)));
    mock.intercept(|_| Some(Redirect::temporary("/again")));
    refused("too many redirects").await;
    mock.intercept(|it| (it.method() == Method::GET).then(|| " ".repeat((4 << 20) + 1)));
    refused("a document of over 4 MiB").await;
    mock.intercept(|it| (it.method() == Method::GET).then_some("{}"));
    refused("content that does not match its digest").await;

    for (link, why) in [
        ("<?again>; rel=next", "too many referrers"),
        ("<https://other.invalid/>; rel=next", "a link to another host"),
    ] {
        mock.intercept(move |it| is_for_referrers(it).then_some(([(LINK, link)], "{}")));
        assert_eq!(artifacts(mock.inspect().await)[0], Error::BadAnswer(why).to_string());
    }

    let wrap = |inner, _| json!({"manifests": [nested(&mock.put("", inner))]});
    let deep = (0..9).fold(json!({"manifests": [entry("amd64")]}), wrap);
    for (image, why) in [
        (deep, "over 8 nested indexes"),
        (json!({"manifests": vec![entry("amd64"); 65]}), "an index of over 64 platforms"),
        (json!({"manifests": [entry("unknown")]}), "an image that names no platform"),
        (json!({"config": {"digest": "../../other"}}), "something that is not a manifest"),
    ] {
        mock.put("1", image);
        refused(why).await;
    }
}

#[tokio::test]
async fn an_unlisted_name_for_loopback_is_not_connected_to() {
    let (mock, _) = Mock::with_image().await;
    let by_name = mock.address.replace("127.0.0.1", "localhost");
    let image = format!("{by_name}/app:1");
    let with = async |listed| anonymous(&Client::new(settings(listed)).unwrap(), &image).await;
    let error = with("").await.unwrap_err().to_string();
    let expected = "localhost is a loopback or link-local address and is not listed";
    assert!(error.ends_with(expected), "{error}");
    assert!(with(&by_name).await.is_ok());
}

#[tokio::test]
async fn a_registry_at_an_ipv6_address_is_read() {
    // Not every machine has IPv6.
    let Ok(listener) = tokio::net::TcpListener::bind("[::1]:0").await else { return };
    let mock = Mock::serve(listener);
    mock.put("1", json!({"manifests": [entry("arm64")]}));
    assert_eq!(mock.inspect().await.unwrap().platforms(), "linux/arm64");
}

/// Stores a manifest with this config, and returns how an index would list it.
fn listed(mock: &Mock, architecture: Option<&str>, config: Value) -> Value {
    let digest = mock.put("", json!({"config": {"digest": mock.put("", config)}}));
    let platform = architecture.map(|it| json!({"os": "linux", "architecture": it}));
    json!({"digest": digest, "platform": platform})
}

fn client_for_amd64(mock: &Mock) -> Client {
    let (client, mut platforms) = (client(&[mock]), NodePlatforms::default());
    platforms.extend([&labels("kubernetes.io/arch=amd64").into()]);
    client.fetch_configs_for(platforms);
    client
}

#[tokio::test]
async fn a_config_is_fetched_once_and_only_for_a_platform_that_has_nodes() {
    let mock = Mock::start().await;
    let config = |architecture| json!({"architecture": architecture, "config": {"Env": ["CUDA_VERSION=13.0"]}});
    let entries = ["arm64", "amd64"].map(|it| listed(&mock, Some(it), config(it)));
    mock.put("1", json!({"manifests": entries}));
    let client = client_for_amd64(&mock);
    for _ in 0..2 {
        let builds = anonymous(&client, &mock.image()).await.unwrap().builds;
        assert_eq!(builds[0].config, Config::Unread);
        assert!(builds[1].config.read().unwrap().has_needs());
    }
    assert_eq!(mock.count("GET /v2/app/blobs"), 1);
}

#[tokio::test]
async fn a_bad_config_costs_no_platform_and_is_not_fetched_again() {
    for (config, why) in [
        (json!({"config": {"Env": 1}}), "its config is malformed"),
        (json!({"comment": " ".repeat(4 << 20)}), "its config is over 4 MiB"),
    ] {
        let mock = Mock::start().await;
        mock.put("1", json!({"manifests": [listed(&mock, Some("amd64"), config)]}));
        let client = client_for_amd64(&mock);
        for _ in 0..2 {
            let found = anonymous(&client, &mock.image()).await.unwrap();
            assert_eq!(
                (&*found.platforms(), &found.builds[0].config),
                ("linux/amd64", &Config::Malformed(why.into()))
            );
        }
        assert_eq!(mock.count("GET /v2/app/blobs"), 1);
    }
}

#[tokio::test]
async fn only_the_first_entry_with_no_platform_counts_and_by_its_config() {
    let mock = Mock::start().await;
    let bare =
        |architecture| listed(&mock, None, json!({"os": "linux", "architecture": architecture}));
    mock.put("1", json!({"manifests": [bare("arm64"), bare("s390x"), entry("amd64")]}));
    assert_eq!(mock.inspect().await.unwrap().platforms(), "linux/amd64, linux/arm64");
}
