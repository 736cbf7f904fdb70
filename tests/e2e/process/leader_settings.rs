//! Commands judge by the settings on the leader's Lease.

use std::process::Stdio;

use crate::lab::{controller::*, registry::push_needing, *};

needs!(Nfd, Registry);

/// A controller that has published `flags`.
fn leader(flags: &[&str]) -> Controller {
    let controller = Controller::start(flags);
    controller.shows("tollgate_leader 1");
    controller
}

/// The node's verdict in the report of `check`.
fn verdict(lab: &Lab, report: &str) -> String {
    let report: Value = serde_json::from_str(report).unwrap();
    let node = items(&report["nodes"]).iter().find(|it| it["name"] == lab.own("plain"));
    text(&node.unwrap()["verdict"]).into()
}

#[test]
fn bind_check_and_snapshot_read_features_where_the_leader_does() {
    let lab = Lab::new();
    lab.untainted_node("plain");
    lab.create("NodeFeature", "elsewhere", lab.features("plain", "nvme"));
    let image = push_needing(&lab.name, "rdma");
    let pod = lab.pod("a").labels(json!({})).scheduled_by("absent").image(&image).create();
    let controller = leader(&[&format!("--nfd-namespace={}", lab.name)]);

    let bind = ["a", &lab.own("plain"), "-n", &lab.name];
    let (code, output) = command("bind", &bind);
    assert!(code == 1 && output.contains("rdma"), "{output}");
    assert!(pod.get()["spec"]["nodeName"].is_null());
    assert_eq!(verdict(&lab, &check(&[&image, "-ojson"]).1), "Incompatible");
    assert!(command("snapshot", &[]).1.contains("name: elsewhere"));

    // Without the leader's flags, this could not reach a registry on loopback.
    let bare = std::process::Command::new(program()).args(["check", &image, "-ojson"]).output();
    assert_eq!(verdict(&lab, &String::from_utf8(bare.unwrap().stdout).unwrap()), "Incompatible");

    // A flag wins even if it names the usual namespace.
    let usual = format!("--nfd-namespace={NFD}");
    assert_eq!(verdict(&lab, &check(&[&image, "-ojson", &usual]).1), "Unknown");
    assert_eq!(command("bind", &[&bind[..], &["--dry-run", &usual]].concat()).0, 0);
    controller.terminate();
}

#[test]
fn bind_holds_and_skips_the_images_that_the_leader_does() {
    let lab = Lab::new();
    lab.untainted_node("plain");
    let image = |name| format!("{}/{}:{name}", registry::address(), lab.name);
    for name in ["unknown", "skipped"] {
        lab.pod(name).labels(json!({})).scheduled_by("absent").image(&image(name)).create();
    }
    let controller =
        leader(&["--on-unknown=hold", &format!("--skip-image-check={}", image("skipped"))]);

    let bind = |pod: &str, flags: &[&str]| {
        command("bind", &[&[pod, &lab.own("plain"), "-n", &lab.name, "--dry-run"], flags].concat())
            .0
    };
    assert_eq!([bind("unknown", &[]), bind("skipped", &[])], [1, 0]);
    assert_eq!(bind("unknown", &["--on-unknown=admit"]), 0);
    controller.terminate();
}

#[test]
fn a_command_says_so_if_it_cannot_read_the_settings() {
    let lab = Lab::new();
    let (tenant, no_lease) = (lab.as_tenant(), format!("--system-namespace={}", lab.name));
    let image = format!("{}/{}:absent", registry::address(), lab.name);
    for words in [&["bind", "a", "plain"][..], &["check", &image], &["snapshot"]] {
        for (flag, why) in [(&tenant, "Lease cannot be read"), (&no_lease, "published nothing")] {
            let run =
                prepared(words[0]).args(&words[1..]).arg(flag).stderr(Stdio::piped()).output();
            let notes = String::from_utf8(run.unwrap().stderr).unwrap();
            assert!(notes.contains(why), "{words:?} {flag}: {notes}");
        }
    }
}
