//! Registries that pause, fail or stay silent. `simulated_hosts` has the cases that take a long time.

use super::*;

#[tokio::test]
async fn a_short_pause_is_waited_out_and_during_a_long_one_that_account_sends_nothing() {
    let (mock, _) = Mock::with_image().await;
    let requests = mock.requests.clone();
    let pause = |seconds| (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, seconds)]);
    mock.intercept(move |_| (requests.lock().len() == 1).then_some(pause("0")));
    assert!(mock.inspect().await.is_ok());

    mock.intercept(move |_| Some(pause("600")));
    let (client, before) = (client(&[&mock]), mock.count(""));
    for _ in 0..3 {
        let found = anonymous(&client, &mock.image()).await;
        assert_eq!(found, Err(Error::Paused(mock.address.clone())));
    }
    assert_eq!(mock.count(""), before + 1);
    mock.intercept(|_| None::<()>);
    assert!(client.inspect(&mock.image(), &mock.keyring("p")).await.is_ok());
}

#[tokio::test]
async fn a_mirror_is_asked_first_and_the_origin_if_it_fails() {
    let ((origin, _), mirror) = (Mock::with_image().await, Mock::start().await);
    let mirrors = vec![format!("{}={}/cache", origin.address, mirror.address).parse().unwrap()];
    let client =
        Client::new(RegistrySettings { mirrors, ..settings_for(&[&origin, &mirror]) }).unwrap();
    let platforms = async || anonymous(&client, &origin.image()).await.unwrap().platforms();
    assert_eq!(platforms().await, "linux/amd64, linux/arm64");
    mirror.put("1", json!({"manifests": [entry("amd64")]}));
    assert_eq!(platforms().await, "linux/amd64");
    assert_eq!(mirror.count("HEAD /v2/cache/app/manifests/1"), 2);
}

#[tokio::test]
async fn the_controller_waits_out_a_failure_and_a_bare_429_and_a_command_only_the_429() {
    for (status, is_waited_out) in
        [(StatusCode::BAD_GATEWAY, false), (StatusCode::TOO_MANY_REQUESTS, true)]
    {
        let (mock, _) = Mock::with_image().await;
        fail_at_first(&mock, 1, status);
        assert_eq!(mock.inspect().await.is_ok(), is_waited_out);
        mock.requests.lock().clear();
        let client = Client::new(settings_for(&[&mock])).unwrap();
        assert!(anonymous(&client, &mock.image()).await.is_ok());
    }
}

#[tokio::test]
async fn a_refused_connection_is_tried_again() {
    // It holds the port, and refuses connections until it listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let client = Client::new(settings(&address)).unwrap();
    let start = async {
        while client.requests().lock()["no_answer"] == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Mock::serve(socket.listen(16).unwrap()).put("1", json!({"manifests": [entry("arm64")]}));
    };
    let image = format!("{address}/app:1");
    let (found, ()) = tokio::join!(anonymous(&client, &image), start);
    assert_eq!(found.unwrap().platforms(), "linux/arm64");
}

#[tokio::test]
async fn a_host_that_does_not_speak_tls_is_not_tried_again() {
    let (mock, _) = Mock::with_image().await;
    let access = Access::of("", &mock.address);
    let client = Client::new(RegistrySettings { access, ..settings("") }).unwrap();
    let error = anonymous(&client, &mock.image()).await.unwrap_err();
    assert!(error.to_string().contains("does not speak TLS"), "{error}");
    assert_eq!(client.requests().lock()["no_answer"], 1);
}

#[tokio::test]
async fn a_mirror_that_is_down_is_waited_for_only_if_the_origin_lacks_the_image() {
    let (origin, (mirror, _)) = (Mock::start().await, Mock::with_image().await);
    let mirrors = vec![format!("{}={}", origin.address, mirror.address).parse().unwrap()];
    let client =
        Client::new(RegistrySettings { mirrors, ..settings_for(&[&origin, &mirror]) }).unwrap();
    let platforms = async || anonymous(&client, &origin.image()).await.unwrap().platforms();
    fail_at_first(&mirror, 2, StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(platforms().await, "linux/amd64, linux/arm64");

    origin.put("1", json!({"manifests": [entry("s390x")]}));
    mirror.requests.lock().clear();
    assert_eq!((platforms().await, mirror.count("")), ("linux/s390x".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_silent_registry_times_out_and_fails_its_whole_queue_after_a_few_requests() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    for images in [1, 500] {
        let client = Client::new(settings(&silent)).unwrap();
        let inspect = async |tag| anonymous(&client, &format!("{silent}/app:{tag}")).await;
        let found = futures::future::join_all((0..images).map(inspect)).await;
        assert!(found.iter().all(|it| *it == Err(Error::Timeout)));
        assert!(client.requests().lock()["no_answer"] < 100);
    }
}
