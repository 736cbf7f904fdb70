//! Pods: making them, watching them, and doing what their kubelet would.

use kube::api::{DeleteParams, Patch};

use super::*;

/// A pod that has not been created yet.
pub struct Draft<'a> {
    lab: &'a Lab,
    name: String,
    pub object: Value,
}

impl<'a> Draft<'a> {
    pub(super) fn new(lab: &'a Lab, name: &str) -> Self {
        // Without a registry of our own, the policy keeps Tollgate from looking the image up.
        let (image, policy) =
            registry::portable_image().map_or(("none", "Never"), |it| (it, "IfNotPresent"));
        let container = json!({
            "name": "main",
            "image": image,
            "imagePullPolicy": policy,
            "resources": {"requests": {"cpu": 1}},
        });
        let object = json!({
            "metadata": {"labels": {QUEUE_LABEL: "queue"}},
            "spec": {
                "containers": [container],
                "nodeSelector": {"lab": lab.name},
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 600,
            },
        });
        Self { lab, name: name.into(), object }
    }

    pub fn spec(mut self, change: Value) -> Self {
        json_patch::merge(&mut self.object["spec"], &change);
        self
    }

    pub fn container(mut self, change: Value) -> Self {
        json_patch::merge(&mut self.object["spec"]["containers"][0], &change);
        self
    }

    /// Adds a copy of the main container, with changes, as an init container.
    pub fn init_container(self, change: Value) -> Self {
        let copy = merged(self.object["spec"]["containers"][0].clone(), json!({"name": "init"}));
        self.spec(json!({"initContainers": [merged(copy, change)]}))
    }

    pub fn labels(mut self, labels: Value) -> Self {
        self.object["metadata"]["labels"] = labels;
        self
    }

    pub fn unlabelled(self) -> Self {
        self.labels(json!({}))
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.object["metadata"]["annotations"][key] = json!(value);
        self
    }

    pub fn tolerating_everything(self) -> Self {
        self.spec(json!({"tolerations": [{"operator": "Exists"}]}))
    }

    pub fn owned_by(mut self, api_version: &str, kind: &str, name: &str, uid: &str) -> Self {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid});
        self.object["metadata"]["ownerReferences"] =
            json!([merged(owner, json!({"controller": true}))]);
        self
    }

    pub fn gated(self) -> Self {
        self.spec(json!({"schedulingGates": [{"name": GATE}]}))
    }

    pub fn in_group(mut self, name: &str, total: usize) -> Self {
        self.object["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] = json!(name);
        self.annotation("kueue.x-k8s.io/pod-group-total-count", &total.to_string())
    }

    pub fn scheduled_by(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    pub fn returning(self) -> Self {
        self.annotation("tollgate.dev/resubmit", "true")
    }

    /// The spec of a ReplicaSet, DaemonSet or Deployment of such pods.
    pub fn replicated(mut self, extra: Value) -> Value {
        self.object["metadata"]["labels"]["app"] = json!(self.name);
        self.object["spec"]["restartPolicy"] = json!("Always");
        let spec =
            json!({"selector": {"matchLabels": {"app": self.name}}, "template": self.object});
        json!({"spec": merged(spec, extra)})
    }

    pub fn cpu(self, amount: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": amount}}}))
    }

    pub fn image(self, image: &str) -> Self {
        self.container(json!({"image": image}))
    }

    /// Through a PriorityClass of the pod's own name.
    pub fn priority(self, value: i32) -> Self {
        self.lab.create("PriorityClass", &self.name, json!({"value": value}));
        let class = self.lab.own(&self.name);
        self.spec(json!({"priorityClassName": class}))
    }

    /// A whole manifest, as in a user's file.
    pub fn manifest(&self) -> Value {
        let head = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name}});
        merged(self.object.clone(), head)
    }

    pub fn create(self) -> Pod<'a> {
        // The API server learns of a new PriorityClass through a cache.
        let created = eventually("the pod's PriorityClass", || {
            match self.lab.all("Pod").try_create(&self.name, self.object.clone()) {
                Err(error) if error.to_string().contains("no PriorityClass") => None,
                other => Some(other.unwrap()),
            }
        });
        Pod::of(self.lab, &created)
    }

    /// Creates it and waits until it has a node.
    #[track_caller]
    pub fn placed(self) -> Pod<'a> {
        let pod = self.create();
        pod.node();
        pod
    }

    /// Creates it and waits until it says that it is queued.
    #[track_caller]
    pub fn queued(self) -> Pod<'a> {
        let pod = self.create();
        pod.waits("Pending", "");
        pod
    }
}

pub struct Pod<'a> {
    lab: &'a Lab,
    pub name: String,
    pub uid: String,
}

impl<'a> Pod<'a> {
    pub fn of(lab: &'a Lab, object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self { lab, name: text(&metadata["name"]).into(), uid: text(&metadata["uid"]).into() }
    }

    /// Null once it is gone.
    pub fn get(&self) -> Value {
        self.lab
            .all("Pod")
            .get(&self.name)
            .filter(|it| it["metadata"]["uid"] == self.uid)
            .unwrap_or_default()
    }

    pub fn change(&self, patch: Value) {
        self.lab.all("Pod").merge(&self.name, patch);
    }

    /// Waits for kube-scheduler, and returns the node's short name.
    #[track_caller]
    pub fn node(&self) -> String {
        eventually(&format!("{} to get a node", self.name), || {
            Some(self.lab.short(self.get()["spec"]["nodeName"].as_str()?))
        })
    }

    pub fn annotation(&self, name: &str) -> String {
        self.lab.short(text(&self.get()["metadata"]["annotations"][format!("tollgate.dev/{name}")]))
    }

    /// The value of our queue label, or else nothing.
    pub fn queue(&self) -> String {
        text(&self.get()["metadata"]["labels"][QUEUE_LABEL]).into()
    }

    pub fn is_released(&self) -> bool {
        items(&self.get()["spec"]["tolerations"]).iter().any(|it| it["key"] == ADMISSION)
    }

    /// Each as `key[=value]:effect`, without the API server's defaults.
    pub fn tolerations(&self) -> Vec<String> {
        let describe = |it: &Value| {
            let value = if it["operator"] == "Exists" {
                String::new()
            } else {
                format!("={}", text(&it["value"]))
            };
            self.lab
                .short(&format!("{}{value}:{}", text(&it["key"]), text(&it["effect"])))
                .replace(ADMISSION, "admission")
        };
        let all = items(&self.get()["spec"]["tolerations"]).to_vec();
        all.iter().map(describe).filter(|it| !it.starts_with("node.kubernetes.io/")).collect()
    }

    /// Waits until the pod gives this reason with a message holding `part`, and returns the message.
    #[track_caller]
    pub fn waits(&self, reason: &str, part: &str) -> String {
        let message = eventually(&format!("{} to wait with {reason} {part:?}", self.name), || {
            let found = condition(&self.get(), "tollgate.dev/Admitted");
            let message = self.lab.short(text(&found["message"]));
            (found["status"] == "False" && found["reason"] == reason && message.contains(part))
                .then_some(message)
        });
        assert!(reason == "RunningWithoutQuota" || !self.is_released());
        message
    }

    /// Waits for this reason in the Bypass condition and in an Event, and returns the Event.
    #[track_caller]
    pub fn is_flagged(&self, reason: &str) -> String {
        until(&format!("{} to be flagged with {reason}", self.name), || {
            let found = condition(&self.get(), "tollgate.dev/Bypass");
            found["status"] == "True" && found["reason"] == reason
        });
        self.event(&format!("Warning {reason}:"))
    }

    pub fn resize(&self, cpu: &str) {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        self.lab.all("Pod").resize(&self.name, json!({"spec": {"containers": [container]}}));
    }

    /// Waits for the next pod of this name.
    #[track_caller]
    pub fn successor(&self) -> Self {
        let next =
            || self.lab.all("Pod").get(&self.name).filter(|it| it["metadata"]["uid"] != self.uid);
        Self::of(self.lab, &eventually(&format!("{} to come back", self.name), next))
    }

    pub fn workloads(&self) -> Vec<Value> {
        let mut all = self.lab.all("Workload").list();
        all.retain(|it| {
            items(&it["metadata"]["ownerReferences"]).iter().any(|it| it["uid"] == self.uid)
        });
        all
    }

    /// Waits until the pod's only Workload is as described.
    #[track_caller]
    pub fn workload_that(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a Workload of {} that {what}", self.name), || {
            match &self.workloads()[..] {
                [only] if holds(only) => Some(only.clone()),
                _ => None,
            }
        })
    }

    #[track_caller]
    pub fn workload(&self) -> Value {
        self.workload_that("exists", |_| true)
    }

    pub fn workload_name(&self) -> String {
        text(&self.workload()["metadata"]["name"]).into()
    }

    pub fn change_workload(&self, spec: Value) {
        self.lab.all("Workload").merge(&self.workload_name(), json!({"spec": spec}));
    }

    /// Tollgate's, each as `Type Reason: message`.
    pub fn events(&self) -> Vec<String> {
        let all = self.lab.all("Event").list();
        let ours = all.iter().filter(|it| {
            it["involvedObject"]["uid"] == self.uid && it["source"]["component"] == "tollgate"
        });
        ours.map(|it| {
            self.lab.short(&format!(
                "{} {}: {}",
                text(&it["type"]),
                text(&it["reason"]),
                text(&it["message"])
            ))
        })
        .collect()
    }

    #[track_caller]
    pub fn event(&self, start: &str) -> String {
        eventually(&format!("the Event {start:?}"), || {
            self.events().into_iter().find(|it| it.starts_with(start))
        })
    }

    /// Waits until it is being deleted, and returns it.
    #[track_caller]
    pub fn terminating(&self) -> Value {
        eventually(&format!("{} to be deleted", self.name), || {
            Some(self.get()).filter(|it| it["metadata"]["deletionTimestamp"].is_string())
        })
    }

    pub fn is_untouched(&self) -> bool {
        let pod = self.get();
        pod.is_object() && pod["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn report(&self, phase: &str, ready: bool) {
        let ready = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        let patch = Patch::Strategic(json!({"status": {"phase": phase, "conditions": [ready]}}));
        self.lab.all("Pod").patch_status(&self.name, patch).unwrap();
    }

    /// Deletes it at once, as its kubelet does when its containers have stopped.
    pub fn remove(&self) {
        assert!(self.lab.all("Pod").delete(&self.name, DeleteParams::default().grace_period(0)));
    }
}
