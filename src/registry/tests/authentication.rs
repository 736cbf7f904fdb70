//! Credentials, tokens, and who gets to see them.

use super::*;

fn challenge(text: &str) -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, text)]).into_response()
}

#[tokio::test]
async fn what_one_tenant_fetched_is_not_served_to_another_even_by_digest() {
    let (mock, digest) = Mock::with_image().await;
    mock.intercept(|it| (!shows(it, GOOD)).then(|| challenge("Basic realm=\"r\"")));
    let (client, pinned) = (client(&[&mock]), format!("{}@{digest}", mock.image()));
    assert!(client.inspect(&pinned, &mock.keyring("p")).await.is_ok());
    for other in [Keyring::default(), mock.keyring("wrong")] {
        let found = client.inspect(&pinned, &other).await;
        assert_eq!(found, Err(mock.status(StatusCode::UNAUTHORIZED)));
    }
}

#[tokio::test]
async fn realms_and_redirects_must_be_listed_and_a_redirect_gets_no_credentials() {
    let ((storage, _), realm, registry) =
        (Mock::with_image().await, Mock::start().await, Mock::start().await);
    let has_credentials = |it: &Request| it.headers().contains_key(AUTHORIZATION);
    storage.intercept(move |it| has_credentials(it).then_some(StatusCode::BAD_REQUEST));
    let asks_to_pull =
        |it: &Request| it.uri().query() == Some("service=s&scope=repository%3Aapp%3Apull");
    realm.intercept(move |it| (shows(it, GOOD) && asks_to_pull(it)).then_some(r#"{"token": "t"}"#));
    let (token_server, target) = (realm.address.clone(), storage.address.clone());
    let bearer =
        format!(r#"Bearer realm="http://{token_server}",service="s",scope="repository:app:push""#);
    registry.intercept(move |request| {
        let redirect = Redirect::temporary(&format!("http://{target}{}", request.uri()));
        Some(shows(request, "Bearer t").then_some(redirect).ok_or(challenge(&bearer)))
    });
    let with = async |listed: &[&Mock]| {
        client(listed).inspect(&registry.image(), &registry.keyring("p")).await
    };

    assert_eq!(artifacts(with(&[&registry, &realm, &storage]).await), ["none", "none"]);
    assert_eq!(with(&[&registry, &storage]).await, Err(Error::NotAllowed(realm.address.clone())));
    assert_eq!(with(&[&registry, &realm]).await, Err(Error::NotAllowed(storage.address.clone())));

    let bystander = Mock::start().await;
    let lure = format!("Bearer realm=\"http://{}\"", bystander.address);
    storage.intercept(move |_| Some(challenge(&lure)));
    assert!(with(&[&registry, &realm, &storage, &bystander]).await.is_err());
    assert_eq!(bystander.count(""), 0);
}

/// A registry that takes only the token `t`, from the server at `realm`.
async fn behind(realm: &str) -> Mock {
    let (registry, _) = Mock::with_image().await;
    let bearer = format!("Bearer realm=\"http://{realm}/token\",service=\"s\"");
    registry.intercept(move |it| (!shows(it, "Bearer t")).then(|| challenge(&bearer)));
    registry
}

#[tokio::test]
async fn an_empty_token_gives_way_to_the_access_token() {
    let realm = Mock::start().await;
    realm.put("token", json!({"token": "", "access_token": "t"}));
    let registry = behind(&realm.address).await;
    let found = anonymous(&client(&[&registry, &realm]), &registry.image()).await;
    assert_eq!(artifacts(found), ["none", "none"]);
}

#[tokio::test]
async fn an_identity_token_is_posted_to_the_realm_and_an_expired_one_gives_way_to_the_next() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let realm = listener.local_addr().unwrap().to_string();
    let grant = async |form: String| {
        let expected = "service=s&scope=repository%3Aapp%3Apull\
            &grant_type=refresh_token&client_id=tollgate&refresh_token=fresh";
        (form == expected).then_some(r#"{"access_token": "t"}"#).ok_or(StatusCode::BAD_REQUEST)
    };
    let router = Router::new().route("/token", axum::routing::post(grant));
    tokio::spawn(axum::serve(listener, router).into_future());

    let registry = behind(&realm).await;
    let config = |it| json!({"auths": {&registry.address: {"auth": "dTo=", "identitytoken": it}}});
    let keyring = keyring(&["expired", "fresh"].map(config));
    let client = Client::for_command(settings(&format!("{} {realm}", registry.address))).unwrap();
    assert_eq!(artifacts(client.inspect(&registry.image(), &keyring).await), ["none", "none"]);
}

#[tokio::test]
async fn an_identity_token_does_not_follow_a_redirect_to_another_host() {
    let (realm, other) = (Mock::start().await, Mock::start().await);
    let target = format!("http://{}/token", other.address);
    realm.intercept(move |_| Some(Redirect::temporary(&target)));
    let has_body = |it: &Request| !axum::body::HttpBody::is_end_stream(it.body());
    other.intercept(move |it| has_body(it).then_some(r#"{"token": "t"}"#));
    let registry = behind(&realm.address).await;
    let keyring = keyring(&[json!({&registry.address: {"identitytoken": "r"}})]);
    let found = client(&[&registry, &realm, &other]).inspect(&registry.image(), &keyring).await;
    assert_eq!((found, other.count("POST")), (Err(other.status(StatusCode::NOT_FOUND)), 1));
}
