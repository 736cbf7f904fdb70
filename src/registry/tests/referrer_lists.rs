//! Finding the artifacts of an image.

use super::*;

#[tokio::test]
async fn the_newest_verified_artifact_wins_across_pages_and_between_index_and_platform() {
    let (mock, index) = Mock::with_image().await;
    let newest = mock.artifact(&index, ARTIFACT_TYPE, "2024-01-01T23:00:00-05:00");
    let first_page = json!({"manifests": [
        mock.artifact(&index, ARTIFACT_TYPE, "2024-01-02T01:00:00Z"),
        mock.artifact(&index, ARTIFACT_TYPE, "yesterday"),
        mock.artifact(&child("other"), ARTIFACT_TYPE, "2030-01-01T00:00:00Z"),
        mock.artifact(&index, "application/spdx+json", "2031-01-01T00:00:00Z"),
    ]});
    mock.put("more", json!({"manifests": [newest]}));
    let path = format!("/v2/app/referrers/{index}");
    mock.intercept(move |request| {
        (request.uri().path() == path)
            .then(|| ([(LINK, "</v2/app/more>; rel=\"next\"")], first_page.to_string()))
    });
    let attach = |subject: String, created| {
        let listed = mock.artifact(&subject, ARTIFACT_TYPE, created);
        mock.put(&format!("referrers of {subject}"), json!({"manifests": [listed]}));
        listed
    };
    attach(child("amd64"), "2020-01-01T00:00:00Z");
    let own = attach(child("arm64"), "2025-01-01T00:00:00Z");
    assert_eq!(artifacts(mock.inspect().await), [origin(&newest), origin(&own)]);
}

#[tokio::test]
async fn a_fallback_tag_may_be_careless_or_be_the_image_itself() {
    let (mock, index) = Mock::with_image().await;
    let tag = index.replace(':', "-");
    mock.put(&tag, json!({"manifests": [entry("amd64"), entry("arm64")]}));
    assert_eq!(artifacts(mock.inspect().await), ["none", "none"]);

    let untyped = json!({"digest": mock.artifact(&index, ARTIFACT_TYPE, "")["digest"]});
    let deleted = json!({"digest": child("deleted"), "artifactType": ARTIFACT_TYPE});
    mock.put(&tag, json!({"manifests": [untyped, deleted]}));
    assert_eq!(artifacts(mock.inspect().await), [origin(&untyped), origin(&untyped)]);
}

#[tokio::test]
async fn a_refused_referrers_call_is_a_failure_that_keeps_the_platforms() {
    for (part, status) in
        [("referrers", StatusCode::FORBIDDEN), ("sha256-", StatusCode::INTERNAL_SERVER_ERROR)]
    {
        let (mock, _) = Mock::with_image().await;
        mock.intercept(move |it| it.uri().path().contains(part).then_some(status));
        assert_eq!(artifacts(mock.inspect().await), vec![mock.status(status).to_string(); 2]);
    }
}

/// A registry whose one artifact is listed under the fallback tag, and what a look-up should find.
async fn with_fallback_tag() -> (Mock, [String; 2]) {
    let (mock, index) = Mock::with_image().await;
    let listed = mock.artifact(&index, ARTIFACT_TYPE, "");
    mock.put(&index.replace(':', "-"), json!({"manifests": [listed]}));
    (mock, [origin(&listed), origin(&listed)])
}

const NO_API: [(StatusCode, &str); 3] = [
    (StatusCode::BAD_REQUEST, ""),
    (StatusCode::UNAUTHORIZED, ""),
    (StatusCode::OK, "<!doctype html>"),
];

#[tokio::test]
async fn a_400_a_401_or_a_web_page_leads_to_the_fallback_tag() {
    let (mock, expected) = with_fallback_tag().await;
    for answer in NO_API {
        mock.intercept(move |it| is_for_referrers(it).then_some(answer));
        assert_eq!(artifacts(mock.inspect().await), expected, "{answer:?}");
    }
}

#[tokio::test]
async fn where_the_api_has_listed_an_artifact_the_same_answers_are_failures() {
    let (mock, index) = Mock::with_image().await;
    let listed = mock.artifact(&index, ARTIFACT_TYPE, "");
    mock.put(&format!("referrers of {index}"), json!({"manifests": [listed]}));
    let client = client(&[&mock]);
    let inspect = async || anonymous(&client, &mock.image()).await;
    assert_eq!(artifacts(inspect().await)[0], origin(&listed));
    for answer in NO_API {
        mock.intercept(move |it| is_for_referrers(it).then_some(answer));
        assert!(inspect().await.unwrap().builds[0].artifact.is_err(), "{answer:?}");
    }
}

#[tokio::test]
async fn a_303_to_a_host_that_is_paused_or_not_allowed_leads_to_the_fallback_tag() {
    let ((registry, expected), website) = (with_fallback_tag().await, Mock::start().await);
    let target = format!("http://{}/packages", website.address);
    registry.intercept(move |it| is_for_referrers(it).then(|| Redirect::to(&target)));
    website.intercept(|_| Some((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "50")])));
    for (listed, requests) in [(&[&registry][..], 0), (&[&registry, &website], 1)] {
        let client = Client::new(settings_for(listed)).unwrap();
        for _ in 0..3 {
            assert_eq!(artifacts(anonymous(&client, &registry.image()).await), expected);
        }
        assert_eq!(website.count(""), requests);
    }
}

#[tokio::test]
async fn a_303_to_a_host_that_lists_the_referrers_is_followed() {
    let ((registry, index), other) = (Mock::with_image().await, Mock::start().await);
    let listed = registry.artifact(&index, ARTIFACT_TYPE, "");
    other.put("list", json!({"manifests": [listed]}));
    let target = format!("http://{}/list", other.address);
    registry.intercept(move |it| is_for_referrers(it).then(|| Redirect::to(&target)));
    let found = anonymous(&client(&[&registry, &other]), &registry.image()).await;
    assert_eq!(artifacts(found), [origin(&listed), origin(&listed)]);
}

#[tokio::test]
async fn the_fallback_tag_of_a_sha512_digest_has_64_digits() {
    let (mock, index) = (Mock::start().await, json!({"manifests": [entry("amd64")]}));
    let digest = digest_of(index.to_string().as_bytes(), "sha512:");
    mock.put(&digest, index);
    let listed = mock.artifact(&digest, ARTIFACT_TYPE, "");
    mock.put(&format!("sha512-{}", &digest[7..71]), json!({"manifests": [listed]}));
    let pinned = format!("{}@{digest}", mock.image());
    let found = anonymous(&client(&[&mock]), &pinned).await;
    assert_eq!(artifacts(found), [origin(&listed)]);
}
