//! Private, mirrored, slow and changing registries.

mod credential_providers;

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    thread,
    time::Duration,
};

use crate::lab::{
    controller::*,
    registry::{attach, needing, push},
    *,
};

needs!(Nfd, PrivateRegistry);

const PULL_SECRETS: &str = "-k config/components/pull-secrets";

/// Trusts and allows the two private fronts of the registry.
fn start(flags: &[&str]) -> Controller {
    let allowed =
        format!("--allowed-registry={},{}", setting("BASIC_REGISTRY"), setting("BEARER_REGISTRY"));
    let authority = format!("--registry-ca={}", setting("REGISTRY_CA"));
    Controller::start(&[&[NO_LEASE, &allowed, &authority], flags].concat())
}

/// Pushes an image and returns its name behind the `BASIC` or `BEARER` front.
fn push_private(front: &str, repository: &str, architectures: &[&str]) -> String {
    push(repository, architectures)
        .replace(registry::address(), &setting(&format!("{front}_REGISTRY")))
}

fn docker_config(password: &str) -> String {
    let login = json!({"username": "tenant", "password": password});
    json!({
        "auths": {
            setting("BASIC_REGISTRY"): login,
            format!("https://{}", setting("BEARER_REGISTRY")): login,
        },
    })
    .to_string()
}

fn with_secret<'a>(lab: &'a Lab, name: &str, password: &str) -> Draft<'a> {
    let secret = json!({
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": docker_config(password)},
    });
    lab.create("Secret", name, secret);
    lab.pod(name).cpu("1m").spec(json!({"imagePullSecrets": [{"name": "absent"}, {"name": name}]}))
}

fn config_flag() -> String {
    let path = format!("{}.docker.json", setting("REGISTRY_LOG"));
    std::fs::write(&path, docker_config("s3cret")).unwrap();
    format!("--registry-config={path}")
}

#[test]
fn pull_secrets_are_opt_in_and_serve_only_the_tenant_that_has_them() {
    let (owner, stranger) = (Lab::two_tiers(json!({})), Lab::spot());
    owner.publish("spot", "nvme");
    owner.publish("regular", "vfio_pci");
    let controller = start(&["--log-level=debug"]);
    let images = ["BASIC", "BEARER"]
        .map(|it| push_private(it, &owner.own(&it.to_lowercase()), &["amd64", "arm64"]));
    for image in &images {
        attach(image, &needing("vfio_pci"), &["--username=tenant", "--password=s3cret"]);
    }
    let refused = with_secret(&owner, "early", "s3cret").image(&images[0]).placed();
    assert!(refused.annotation("image-verdict-reason").contains("Tollgate may not read Secrets"));

    kubectl(&format!("apply {PULL_SECRETS}")).unwrap();
    let may = |verb| {
        kubectl(&format!(
            "auth can-i {verb} secrets --as=system:serviceaccount:tollgate-system:tollgate"
        ))
        .is_some()
    };
    until("the grant", || may("get"));
    assert!(!may("list") && !may("watch"));
    for (name, image) in ["basic", "bearer"].into_iter().zip(&images) {
        let pod = with_secret(&owner, name, "s3cret").image(image).create();
        assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
        let without = owner.pod(&format!("{name}-without")).cpu("1m");
        for other in [with_secret(&stranger, name, "guess"), without] {
            assert!(other.image(image).placed().annotation("image-verdict-reason").contains("401"));
        }
    }
    kubectl(&format!("delete {PULL_SECRETS}")).unwrap();
    let log = controller.log.lock();
    assert!(log.contains("looked up") && !log.contains("s3cret") && !log.contains("granted"));
}

#[test]
fn a_global_secret_serves_every_pod_and_many_pods_cost_one_look_up() {
    let lab = Lab::spot();
    let _controller = start(&[&config_flag(), "--image-recheck=1h"]);
    let image = push_private("BEARER", &lab.name, &["s390x"]);
    let pods: Vec<_> = (0..40).map(|n| lab.pod(&format!("p{n}")).image(&image).create()).collect();
    pods.iter().for_each(|it| drop(it.waits("IncompatibleImage", "s390x")));
    let log = std::fs::read_to_string(setting("REGISTRY_LOG")).unwrap();
    let count = |start: String| {
        log.lines().filter(|it| it.starts_with(&start) && it.ends_with(" 200")).count()
    };
    assert_eq!(
        ["HEAD", "GET"].map(|method| count(format!("{method} /v2/{}/manifests/", lab.name))),
        [1, 1]
    );
}

#[test]
fn a_certificate_must_be_trusted_and_a_mirror_stands_in_for_its_registry() {
    let lab = Lab::two_tiers(json!({}));
    let (front, config) = (setting("BASIC_REGISTRY"), config_flag());
    let image = push_private("BASIC", &format!("hub/{}", lab.name), &["arm64"]);
    let (code, output) = check(&[&image, &config, &format!("--allowed-registry={front}")]);
    assert!(code == 2 && output.contains("certificate"), "{output}");

    let _controller = start(&[&config, &format!("--registry-mirror=registry.invalid={front}/hub")]);
    let pod = lab.pod("a").image(&format!("registry.invalid/{}:1", lab.name)).create();
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
}

#[test]
fn a_held_pod_is_looked_at_again_when_its_tag_is_pushed_or_gets_a_new_artifact() {
    let lab = Lab::spot();
    lab.publish("spot", "nvme");
    let _controller = start(&["--image-recheck=1s"]);
    let image = push(&lab.name, &["s390x"]);
    let pod = lab.pod("a").image(&image).create();
    pod.waits("IncompatibleImage", "s390x");
    push(&lab.name, &["ppc64le"]);
    pod.waits("IncompatibleImage", "ppc64le");

    let image = push(&lab.own("b"), &["amd64"]);
    attach(
        &image,
        &needing("rdma"),
        &["--annotation=org.opencontainers.image.created=2020-01-01T00:00:00Z"],
    );
    let pod = lab.pod("b").image(&image).create();
    pod.waits("IncompatibleImage", "rdma");
    attach(&image, &needing("nvme"), &[]);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_silent_registry_delays_only_its_own_pods_and_only_until_the_deadline() {
    needs!(LocalProcess);
    let lab = Lab::spot();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap();
    let allowed = format!("--allowed-registry={silent}");
    let controller = start(&[&allowed, "--registry-timeout=1h"]);
    let stuck: Vec<_> = (0..20)
        .map(|n| lab.pod(&format!("p{n}")).cpu("1m").image(&format!("{silent}/app:{n}")).create())
        .collect();
    lab.pod("other").cpu("1m").placed();
    assert_eq!(lab.all("Workload").list().len(), 1);
    drop(controller);

    let _controller = start(&[&allowed, "--registry-timeout=1s"]);
    for pod in &stuck {
        pod.node();
        assert!(pod.annotation("image-verdict-reason").contains("did not answer in time"));
    }
}

/// A slow registry whose every tag is for s390x. It drops its first connections, and then answers
/// 429 to a few.
fn struggling_registry() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let platform = json!({"os": "linux", "architecture": "s390x"});
    let digest = format!("sha256:{:064}", 0);
    let index = json!({"manifests": [{"digest": digest, "platform": platform}]}).to_string();
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate().skip(40) {
            let index = index.clone();
            thread::spawn(move || {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|it| !it.is_empty()).collect();
                thread::sleep(Duration::from_millis(200));
                let (status, body) = match number {
                    60..64 => ("429 Too Many Requests", ""),
                    _ if head.starts_with("HEAD") => ("200 OK", ""),
                    _ if head.contains("/referrers/") => ("200 OK", "{}"),
                    _ => ("200 OK", &*index),
                };
                write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}")
            });
        }
    });
    address
}

#[test]
fn impossible_images_are_all_held_through_an_outage_a_pause_and_a_long_queue() {
    needs!(LocalProcess);
    let (lab, registry) = (Lab::spot(), struggling_registry());
    let flags = ["allowed", "insecure"].map(|it| format!("--{it}-registry={registry}"));
    let pods: Vec<_> = (0..60)
        .map(|n| lab.pod(&format!("p{n}")).cpu("1m").image(&format!("{registry}/app:{n}")).create())
        .collect();
    let _controller = start(&[&flags[0], &flags[1], "--registry-timeout=2s"]);
    for pod in &pods {
        pod.waits("IncompatibleImage", "s390x");
    }
    assert!(lab.all("Workload").list().is_empty());
}

#[test]
fn an_administrator_can_exempt_images() {
    let lab = Lab::spot();
    let _controller = start(&[&format!("--skip-image-check=*/{}", lab.name)]);
    assert_eq!(
        lab.pod("a").image(&push(&lab.name, &["s390x"])).placed().annotation("image-verdict"),
        "Skipped"
    );
}
