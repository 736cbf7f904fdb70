//! A release that names each image by the digest that was checked.

use crate::lab::{registry::push, *};

fn pinning<'a>(lab: &'a Lab, image: &str) -> Draft<'a> {
    lab.pod("a")
        .annotation("tollgate.dev/pin-images", "true")
        .image(image)
        .init_container(json!({}))
}

#[track_caller]
fn pinned_image(pod: &Pod<'_>, image: &str) -> String {
    pod.node();
    let spec = &pod.get()["spec"];
    let [main, init] = ["containers", "initContainers"].map(|it| text(&spec[it][0]["image"]));
    assert!(main.starts_with(&format!("{image}@sha256:")) && main == init, "{main} {init}");
    main.into()
}

#[test]
fn a_pod_runs_the_digest_that_was_judged_and_is_resubmitted_by_its_tag() {
    let lab = Lab::spot();
    let image = push(&lab.name, &["amd64"]);
    let pod = pinning(&lab, &image).returning().create();
    let (path, digest) = (format!("v2/{}/manifests/1", lab.name), pinned_image(&pod, &image));
    let request = registry::http().head(format!("http://{}/{path}", registry::address())).send();
    let answer = block_on(async { request.await }).unwrap();
    assert!(digest.ends_with(answer.headers()["docker-content-digest"].to_str().unwrap()));

    let high = lab.pod("high").priority(100).create();
    pod.terminating();
    pod.remove();
    assert_eq!(pod.successor().get()["spec"]["containers"][0]["image"], image);
    high.node();
    assert!(!text(&high.get()["spec"]["containers"][0]["image"]).contains('@'));
}

#[test]
fn a_gated_pod_is_pinned_in_the_write_that_removes_only_our_gate() {
    needs!(Kubernetes(1, 27));
    let lab = Lab::spot();
    let image = push(&lab.name, &["amd64"]);
    let gates = json!({"schedulingGates": [{"name": "example.com/other"}, {"name": GATE}]});
    let pod = pinning(&lab, &image).spec(gates).create();
    until("the release", || pod.is_released());
    assert_eq!(pod.get()["spec"]["schedulingGates"], json!([{"name": "example.com/other"}]));
    pod.change(json!({"spec": {"schedulingGates": null}}));
    pinned_image(&pod, &image);
}

#[test]
fn an_image_that_cannot_be_pinned_is_named_in_a_warning() {
    let lab = Lab::spot();
    let image = format!("{}/{}:absent", registry::address(), lab.name);
    assert!(pinning(&lab, &image).placed().event("Warning NotPinned").contains(&image));
}
