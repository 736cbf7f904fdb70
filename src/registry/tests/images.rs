//! From a name to its platforms.

use super::*;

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
async fn the_baseline_variant_comes_first_wherever_the_index_lists_it() {
    let mock = Mock::start().await;
    let mut tuned = entry("amd64");
    (tuned["digest"], tuned["platform"]["variant"]) = (json!(child("v3")), json!("v3"));
    mock.put("1", json!({"manifests": [tuned, entry("amd64")]}));
    let listed = [mock.artifact(&child("v3"), ARTIFACT_TYPE, "2026-01-01T00:00:00Z")];
    mock.put(&child("v3").replace(':', "-"), json!({"manifests": listed}));
    let builds = mock.inspect().await.unwrap().builds;
    assert_eq!(Vec::from_iter(builds.iter().map(|it| it.artifact == Ok(None))), [true, false]);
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
