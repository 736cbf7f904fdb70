//! Tollgate's Deployment, on a cluster that runs its pods.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::*;

const NAMESPACE: &str = "tollgate-system";
const FILES: &str = "test-files";

static IS_STARTED: AtomicBool = AtomicBool::new(false);

/// The image under test, and its flags for the cluster's registry.
static CONTAINER: LazyLock<Option<Value>> = LazyLock::new(|| {
    std::env::var("E2E_DEPLOYED").ok().map(|it| serde_json::from_str(&it).unwrap())
});

pub fn is_used() -> bool {
    CONTAINER.is_some()
}

pub fn image() -> &'static str {
    text(&CONTAINER.as_ref().unwrap()["image"])
}

pub fn registry_flags() -> Vec<&'static str> {
    items(&CONTAINER.as_ref().unwrap()["args"]).iter().map(text).collect()
}

fn deployments() -> Objects {
    Objects::new("Deployment", NAMESPACE, "")
}

/// Those that may still run, terminating ones too.
pub fn pods() -> Vec<Value> {
    let mut pods = Objects::new("Pod", NAMESPACE, "").list();
    pods.retain(|it| {
        it["metadata"]["labels"]["app.kubernetes.io/name"] == "tollgate"
            && !["Succeeded", "Failed"].contains(&text(&it["status"]["phase"]))
    });
    pods
}

/// A pod cannot read the files that flags name, so they go into a Secret. Returns the pod's flags.
fn with_files_mounted(flags: &[&str]) -> Vec<String> {
    let mut files = BTreeMap::new();
    let mounted = |flag: &&str| match flag.split_once('=') {
        Some((name, path)) if path.starts_with('/') && Path::new(path).is_file() => {
            let key = name.trim_start_matches('-');
            files.insert(key.to_owned(), std::fs::read_to_string(path).unwrap());
            format!("{name}=/{FILES}/{key}")
        }
        _ => (*flag).to_owned(),
    };
    let flags = flags.iter().map(mounted).collect();
    let secrets = Objects::new("Secret", NAMESPACE, "");
    secrets.delete(FILES, Default::default());
    secrets.try_create(FILES, json!({"stringData": files})).unwrap();
    flags
}

/// Starts a rolling update.
pub fn roll_out(image: &str, replicas: usize, flags: &[&str]) {
    let mount = json!({"name": FILES, "mountPath": format!("/{FILES}")});
    let container =
        json!({"name": "controller", "image": image, "args": flags, "volumeMounts": [mount]});
    let volume = json!({"name": FILES, "secret": {"secretName": FILES, "optional": true}});
    // A test's untainted stand-in node would take the pod, and never run it.
    let pool = json!({"pool": "controllers"});
    let pod = json!({"containers": [container], "volumes": [volume], "nodeSelector": pool});
    let spec = json!({"replicas": replicas, "template": {"spec": pod}});
    deployments().merge_lists("tollgate", json!({"spec": spec}));
}

/// Returns the name of its one pod, once that is ready.
pub fn start(flags: &[&str]) -> String {
    assert!(!IS_STARTED.load(Relaxed), "two at once take needs!(LocalProcess)");
    stop();
    let flags = with_files_mounted(flags);
    roll_out(image(), 1, &Vec::from_iter(flags.iter().map(String::as_str)));
    let pod = eventually("Tollgate's pod to be ready", || {
        let [pod] = &pods()[..] else { return None };
        let name = text(&pod["metadata"]["name"]);
        // The kubelet's probe would take seconds longer to say so.
        let is_ready = pod["spec"]["containers"][0]["args"] == json!(flags)
            && pod["status"]["phase"] == "Running"
            && page(name, "--health-addr", "readyz").is_some();
        is_ready.then(|| name.into())
    });
    IS_STARTED.store(true, Relaxed);
    pod
}

pub fn stop() {
    IS_STARTED.store(false, Relaxed);
    if deployments().get("tollgate").is_some() {
        deployments().merge("tollgate", json!({"spec": {"replicas": 0}}));
    }
    until("Tollgate's pods to stop", || pods().is_empty());
}

/// From the listener whose address `flag` would set.
pub fn page(pod: &str, flag: &str, path: &str) -> Option<String> {
    let port = if flag == "--health-addr" { 8081 } else { 8080 };
    api::read(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}:{port}/proxy"), path)
}

/// A command that prints the pod's log as it grows.
pub fn follow_log(pod: &str) -> std::process::Command {
    kubectl_command(&format!("logs --follow {pod} -n {NAMESPACE}"))
}
