//! One test's share of the cluster.

pub mod answer;
mod api;
pub mod controller;
pub mod deployed;
mod pod;
pub mod registry;
pub mod relay;

use std::{
    cell::RefCell,
    hash::{BuildHasher, RandomState},
};

pub use api::{
    KUEUE, Objects, block_on, condition, eventually, is, items, text, throughout, until,
};
use kube::api::DeleteParams;
pub use pod::{Draft, Pod};
pub use serde_json::{Value, json};

pub const ADMISSION: &str = "kueue.x-k8s.io/kueue-admission";
pub const GATE: &str = "tollgate.dev/admission";
pub const NFD: &str = "node-feature-discovery";
pub const QUEUE_LABEL: &str = "tollgate.dev/queue";

/// A namespace, and a prefix for what lives outside it. Everything is removed on drop.
pub struct Lab {
    pub name: String,
    /// The kind, namespace and name of each.
    outside: RefCell<Vec<(&'static str, String, String)>>,
}

/// One of the `E2E_` variables that hack/e2e.py sets.
pub fn setting(name: &str) -> String {
    std::env::var(format!("E2E_{name}")).unwrap()
}

/// JSON merge patch, for changing a default.
pub fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

impl Lab {
    pub fn new() -> Self {
        let name = format!("e2e-{:08x}", RandomState::new().hash_one(()) as u32);
        let lab = Self { name, outside: RefCell::default() };
        lab.create_in("", "Namespace", &lab.name, json!({}));
        eventually("the default ServiceAccount", || lab.all("ServiceAccount").get("default"));
        lab
    }

    /// One amd64 spot node, and a queue with one CPU on it that preempts lower priorities.
    pub fn spot() -> Self {
        let lab = Self::new();
        lab.tier("spot", "amd64");
        lab.queue(&["spot"], json!({}));
        lab
    }

    /// Like [`Lab::spot`], with an arm64 regular node and one CPU there as the second choice.
    pub fn two_tiers(queue_spec: Value) -> Self {
        let lab = Self::new();
        lab.tier("spot", "amd64");
        lab.tier("regular", "arm64");
        lab.queue(&["spot", "regular"], queue_spec);
        lab
    }

    /// The cluster-wide name for a short one.
    pub fn own(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// Text with that prefix taken out again.
    pub fn short(&self, text: &str) -> String {
        text.replace(&self.own(""), "")
    }

    pub fn all(&self, kind: &str) -> Objects {
        Objects::new(kind, &self.name, &KUEUE)
    }

    pub fn create(&self, kind: &'static str, name: &str, object: Value) -> Value {
        let name = if self.all(kind).namespaced { name.into() } else { self.own(name) };
        self.create_in(&self.name, kind, &name, object)
    }

    pub fn create_in(
        &self,
        namespace: &str,
        kind: &'static str,
        name: &str,
        object: Value,
    ) -> Value {
        let objects = Objects::new(kind, namespace, &KUEUE);
        let created = objects.try_create(name, object).unwrap();
        if !objects.namespaced || namespace != self.name {
            self.outside.borrow_mut().push((kind, namespace.into(), name.into()));
        }
        created
    }

    /// A flavor with the label `tier`, and one node of it, both called `name`.
    pub fn tier(&self, name: &str, architecture: &str) {
        self.flavor(name, &[("tier", name)], json!({}));
        self.node(name, architecture, "", &[("tier", name)]);
    }

    pub fn flavor(&self, name: &str, labels: &[(&str, &str)], spec: Value) {
        let labels: Value = labels.iter().map(|(key, value)| (*key, self.own(value))).collect();
        self.create(
            "ResourceFlavor",
            name,
            json!({"spec": merged(json!({"nodeLabels": labels}), spec)}),
        );
    }

    /// A node with the admission taint, whose value is `class`, and with each mark as label and taint.
    pub fn node(&self, name: &str, architecture: &str, class: &str, marks: &[(&str, &str)]) {
        let mut labels = json!({
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": architecture,
            "lab": self.name,
        });
        let mut taints = vec![json!({"key": ADMISSION, "value": class, "effect": "NoSchedule"})];
        for (key, value) in marks {
            labels[key] = json!(self.own(value));
            taints.push(json!({"key": key, "value": self.own(value), "effect": "NoSchedule"}));
        }
        let status = json!({
            "allocatable": {"cpu": 64, "memory": "64Gi", "pods": 110, "example.com/gpu": 8},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        self.create(
            "Node",
            name,
            json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": status}),
        );
        // The API server adds a not-ready taint on creation.
        self.all("Node").merge(&self.own(name), json!({"spec": {"taints": taints}}));
    }

    /// A node of this lab that nobody remembered to taint.
    pub fn untainted_node(&self, name: &str) {
        self.node(name, "amd64", "", &[]);
        self.change_node(name, json!({"taints": null}));
    }

    pub fn change_node(&self, name: &str, spec: Value) {
        self.all("Node").merge(&self.own(name), json!({"spec": spec}));
    }

    pub fn pods(&self) -> Vec<Pod<'_>> {
        self.all("Pod").list().iter().map(|it| Pod::of(self, it)).collect()
    }

    /// A NodeFeature for one of this lab's nodes, with one kernel module loaded.
    pub fn features(&self, node: &str, module: &str) -> Value {
        json!({
            "metadata": {"labels": {"nfd.node.kubernetes.io/node-name": self.own(node)}},
            "spec": {"features": {"flags": {"kernel.loadedmodule": {"elements": {module: {}}}}}},
        })
    }

    pub fn publish(&self, node: &str, module: &str) {
        self.create_in(
            NFD,
            "NodeFeature",
            &self.own(&format!("{node}-{}", module.replace('_', "-"))),
            self.features(node, module),
        );
    }

    /// A resource group in which each flavor has the same quota.
    pub fn group(&self, resource: &str, quota: u32, flavors: &[&str]) -> Value {
        let flavor = |name: &&str| {
            json!({
                "name": self.own(name),
                "resources": [{"name": resource, "nominalQuota": quota}],
            })
        };
        json!({
            "coveredResources": [resource],
            "flavors": flavors.iter().map(flavor).collect::<Value>(),
        })
    }

    /// A ClusterQueue and a LocalQueue, both called `queue`, with one CPU in each flavor.
    pub fn queue(&self, flavors: &[&str], spec: Value) {
        self.named_queue("queue", flavors, spec);
    }

    pub fn named_queue(&self, name: &str, flavors: &[&str], spec: Value) {
        let usual = json!({
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [self.group("cpu", 1, flavors)],
        });
        self.create("ClusterQueue", name, json!({"spec": merged(usual, spec)}));
        self.create("LocalQueue", name, json!({"spec": {"clusterQueue": self.own(name)}}));
    }

    pub fn change_queue(&self, spec: Value) {
        self.all("ClusterQueue").merge(&self.own("queue"), json!({"spec": spec}));
    }

    /// Sets the namespace's default queue, or removes it.
    pub fn default_queue(&self, name: Option<&str>) {
        let labels = json!({"tollgate.dev/default-queue": name});
        self.all("Namespace").merge(&self.name, json!({"metadata": {"labels": labels}}));
    }

    pub fn queue_status(&self) -> Value {
        self.all("ClusterQueue").get(&self.own("queue")).unwrap()
    }

    /// Waits until the admitter has seen that the queue can, or cannot, admit.
    pub fn await_queue(&self, active: bool) {
        let wanted = if active { "True" } else { "False" };
        until("the queue's Active condition", || {
            condition(&self.queue_status(), "Active")["status"] == wanted
        });
    }

    /// The flag that makes a command act as a user who has only this namespace.
    pub fn as_tenant(&self) -> String {
        let name = &self.name;
        let kinds = "pods,events,localqueues.kueue.x-k8s.io,workloads.kueue.x-k8s.io";
        kubectl(&format!("create role tenant -n {name} --verb=get,list,create --resource={kinds}"))
            .unwrap();
        kubectl(&format!("create rolebinding tenant -n {name} --role=tenant --user={name}"))
            .unwrap();
        until("the role", || {
            kubectl(&format!("auth can-i list pods -n {name} --as={name}")).is_some()
        });
        format!("--as={name}")
    }

    /// A pod in `queue` that asks for one CPU and keeps to this lab's nodes.
    pub fn pod(&self, name: &str) -> Draft<'_> {
        Draft::new(self, name)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let pods = self.all("Pod");
        if std::thread::panicking() {
            for object in pods.list().iter().chain(&self.all("Workload").list()) {
                println!("{}/{}: {}", self.name, object["metadata"]["name"], object["status"]);
            }
        }
        for kind in ["Deployment", "ReplicaSet", "DaemonSet"] {
            for owner in self.all(kind).list() {
                self.all(kind).delete(text(&owner["metadata"]["name"]), DeleteParams::background());
            }
        }
        for pod in pods.list() {
            pods.delete(text(&pod["metadata"]["name"]), DeleteParams::default().grace_period(0));
        }
        for (kind, namespace, name) in self.outside.take().into_iter().rev() {
            Objects::new(kind, &namespace, &KUEUE).delete(&name, DeleteParams::default());
        }
    }
}

fn kubectl_command(arguments: &str) -> std::process::Command {
    let mut command = std::process::Command::new(setting("KUBECTL"));
    let cache = format!("--cache-dir={}.cache", std::env::var("KUBECONFIG").unwrap());
    command.arg(cache).args(arguments.split(' '));
    command
}

/// Runs kubectl from the repository's root, and returns its output if it succeeds.
pub fn kubectl(arguments: &str) -> Option<String> {
    let output = kubectl_command(arguments).output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}
