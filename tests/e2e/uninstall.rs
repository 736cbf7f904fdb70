//! The commands in docs/install.md, as they are written there, beside real Kueue.

use std::{path::Path, process::Command};

use crate::lab::{controller::*, *};

needs!(RealKueue, Uninstall);

const SYSTEM: &str = "tollgate-system";
const KUSTOMIZE: &str = "kubectl delete -k";
const HELM: &str = "helm uninstall";

#[test]
fn neither_kustomize_nor_helm_leaves_anything_that_holds_or_blocks_quota() {
    shell("kubectl apply --server-side -k config", &[]);
    uninstall_from_a_busy_cluster(HELM);
    shell(&format!("helm install tollgate charts/tollgate -n {SYSTEM} --create-namespace"), &[]);
    if !deployed::is_used() {
        renew_the_controllers_token();
    }
    uninstall_from_a_busy_cluster(KUSTOMIZE);
}

/// Runs every documented command but the one that starts with `other_tool`.
fn uninstall_from_a_busy_cluster(other_tool: &str) {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.queue(&["spot"], json!({"resourceGroups": [lab.group("cpu", 4, &["spot"])]}));
    if deployed::is_used() {
        // They are replaced by one that has the flags for the registry.
        until("Tollgate's pods", || deployed::pods().len() == 2);
    }
    let mut controller = Some(Controller::start(&[NO_LEASE]));
    let [a, b] = ["a", "b"].map(|name| lab.pod(name).priority(5).in_group("g", 2).create());
    let running = [a, b, lab.pod("lone").priority(5).create()];
    running.iter().for_each(|it| assert_eq!(it.node(), "spot"));
    let victim = lab.pod("victim").returning().placed();
    let waiting = lab.pod("waiting").priority(3).create();
    victim.terminating();
    let saved_pods = || Objects::new("PodTemplate", SYSTEM, "").list();
    assert!(!saved_pods().is_empty());
    let gated = has_gates().then(|| lab.pod("gated").gated().create());
    gated.iter().for_each(|it| drop(it.workload()));
    lab.create("Workload", "foreign", workload_for("none", 1));

    for command in documented_commands().filter(|it| !it.starts_with(other_tool)) {
        if gated.is_some() || !command.contains("$POD") {
            shell(command, &[("POD", "gated"), ("NAMESPACE", &lab.name)]);
        }
        // A local process stands in for the Deployment's pods.
        if Objects::new("Deployment", SYSTEM, "").get("tollgate").is_none() {
            controller.take().into_iter().for_each(Controller::terminate);
        }
    }

    let left = lab.all("Workload").list();
    assert_eq!(Vec::from_iter(left.iter().map(|it| text(&it["metadata"]["name"]))), ["foreign"]);
    assert!(saved_pods().is_empty() && kubectl("get clusterrole tollgate").is_none());
    lab.create("Workload", "next", workload_for("queue", 4));
    until("Kueue to give out the whole quota", || {
        is(&lab.all("Workload").get("next").unwrap(), "Admitted")
    });
    assert!(running.iter().all(Pod::is_untouched) && !waiting.is_released());
    lab.change_node("spot", json!({"taints": null}));
    gated.iter().chain([&waiting]).for_each(|it| assert_eq!(it.node(), "spot"));
}

fn documented_commands() -> impl Iterator<Item = &'static str> {
    let (_, rest) = include_str!("../../docs/install.md").split_once("## Uninstalling").unwrap();
    let blocks = rest.split("\n## ").next().unwrap().split("```sh").skip(1);
    let lines = blocks.flat_map(|it| it.split("```").next().unwrap().lines());
    lines.map(str::trim).filter(|it| !it.is_empty())
}

/// With the suite's kubectl and helm.
#[track_caller]
fn shell(command: &str, variables: &[(&str, &str)]) {
    let folder = |tool| Path::new(&setting(tool)).parent().unwrap().display().to_string();
    let path = [folder("KUBECTL"), folder("HELM"), std::env::var("PATH").unwrap()].join(":");
    let cache = format!("{}.cache", std::env::var("KUBECONFIG").unwrap());
    let mut shell = Command::new("timeout");
    shell.args(["120", "sh", "-c", command]).env("PATH", path).env("KUBECACHEDIR", cache);
    let output = shell.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The old one went with the old ServiceAccount.
fn renew_the_controllers_token() {
    let usual: Vec<String> = serde_json::from_str(&setting("CONTROLLER")).unwrap();
    let kubeconfig = usual.iter().find(|it| it.starts_with("--kubeconfig=")).unwrap();
    let token = kubectl(&format!("create token tollgate -n {SYSTEM}")).unwrap();
    kubectl(&format!("config set-credentials tollgate {kubeconfig} --token={}", token.trim()))
        .unwrap();
}

fn has_gates() -> bool {
    let version: Value = serde_json::from_str(&kubectl("get --raw=/version").unwrap()).unwrap();
    text(&version["minor"]).parse::<u32>().unwrap() >= 27
}

/// One that is not Tollgate's, and that would preempt any of its pods.
fn workload_for(queue: &str, cpus: u32) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": cpus}}});
    let pod_set =
        json!({"name": "main", "count": 1, "template": {"spec": {"containers": [container]}}});
    json!({"spec": {"queueName": queue, "priority": 100, "podSets": [pod_set]}})
}
