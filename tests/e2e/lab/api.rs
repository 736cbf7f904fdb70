//! Blocking calls to the API server, on JSON values.

use std::{
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
pub(super) static CLIENT: LazyLock<Client> =
    LazyLock::new(|| block_on(Client::try_default()).unwrap());

/// The newest version of Kueue's API that the cluster serves.
pub static KUEUE: LazyLock<&str> =
    LazyLock::new(|| match block_on(CLIENT.list_api_group_resources("kueue.x-k8s.io/v1beta2")) {
        Ok(_) => "v1beta2",
        Err(_) => "v1beta1",
    });

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// The page at `folder/name`, unless the API server answers with an error.
pub fn read(folder: &str, name: &str) -> Option<String> {
    let request = kube::core::Request::new(folder).get(name, &Default::default()).unwrap();
    block_on(CLIENT.request_text(request)).ok()
}

/// Polls until `probe` gives a value. The limit is generous, as no test measures speed.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    let mut pause = Duration::from_millis(20);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        sleep(pause);
        pause = Duration::from_millis(250).min(pause * 2);
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Checks for a while that something does not change.
#[track_caller]
pub fn throughout(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..8 {
        assert!(holds(), "no longer true: {what}");
        sleep(Duration::from_millis(250));
    }
}

/// The objects of one kind, in one namespace if the kind has them.
pub struct Objects {
    api: Api<DynamicObject>,
    resource: ApiResource,
    pub namespaced: bool,
}

impl Objects {
    pub fn new(kind: &str, namespace: &str, kueue: &str) -> Self {
        let (group, version, namespaced) = match kind {
            "Pod" | "Event" | "ConfigMap" | "Secret" | "ServiceAccount" | "LimitRange"
            | "ResourceQuota" | "PodTemplate" => ("", "v1", true),
            "Node" | "Namespace" => ("", "v1", false),
            "ReplicaSet" | "DaemonSet" | "Deployment" => ("apps", "v1", true),
            "PodDisruptionBudget" => ("policy", "v1", true),
            "DeviceClass" | "ResourceSlice" => ("resource.k8s.io", "v1", false),
            "ResourceClaim" | "ResourceClaimTemplate" => ("resource.k8s.io", "v1", true),
            "ProvisioningRequest" => ("autoscaling.x-k8s.io", "v1", true),
            "Job" => ("batch", "v1", true),
            "Lease" => ("coordination.k8s.io", "v1", true),
            "PriorityClass" => ("scheduling.k8s.io", "v1", false),
            "NodeFeature" | "NodeFeatureGroup" => ("nfd.k8s-sigs.io", "v1alpha1", true),
            _ => ("kueue.x-k8s.io", kueue, matches!(kind, "Workload" | "LocalQueue")),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let (client, _entered) = (CLIENT.clone(), RUNTIME.enter());
        let api = if namespaced {
            Api::namespaced_with(client, namespace, &resource)
        } else {
            Api::all_with(client, &resource)
        };
        Self { api, resource, namespaced }
    }

    pub fn try_create(&self, name: &str, mut object: Value) -> kube::Result<Value> {
        object["apiVersion"] = json!(self.resource.api_version);
        object["kind"] = json!(self.resource.kind);
        object["metadata"]["name"] = json!(name);
        let object = serde_json::from_value(object).unwrap();
        block_on(self.api.create(&Default::default(), &object)).map(|it| json!(it))
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        block_on(self.api.get_opt(name)).unwrap().map(|it| json!(it))
    }

    pub fn list(&self) -> Vec<Value> {
        block_on(self.api.list(&Default::default())).unwrap().iter().map(|it| json!(it)).collect()
    }

    pub fn merge(&self, name: &str, patch: Value) {
        self.try_merge(name, patch).unwrap();
    }

    pub fn try_merge(&self, name: &str, patch: Value) -> kube::Result<()> {
        block_on(self.api.patch(name, &Default::default(), &Patch::Merge(patch))).map(drop)
    }

    /// A strategic merge, in which an item of a list changes the one of its name.
    pub fn merge_lists(&self, name: &str, patch: Value) {
        block_on(self.api.patch(name, &Default::default(), &Patch::Strategic(patch))).unwrap();
    }

    /// As a controller of this name would.
    pub fn merge_as(&self, manager: &str, name: &str, patch: Value) {
        let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        block_on(self.api.patch(name, &params, &Patch::Merge(patch))).unwrap();
    }

    pub fn evict(&self, name: &str) {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let params = Default::default();
        block_on(self.api.create_subresource::<_, Value>("eviction", name, &params, &eviction))
            .unwrap();
    }

    pub fn resize(&self, name: &str, patch: Value) {
        block_on(self.api.patch_subresource(
            "resize",
            name,
            &Default::default(),
            &Patch::Strategic(patch),
        ))
        .unwrap();
    }

    pub fn patch_status(&self, name: &str, patch: Patch<Value>) -> kube::Result<()> {
        block_on(self.api.patch_status(name, &Default::default(), &patch)).map(drop)
    }

    pub fn apply_status(&self, name: &str, manager: &str, status: Value) {
        let body = json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "status": status,
        });
        block_on(self.api.patch_status(
            name,
            &PatchParams::apply(manager).force(),
            &Patch::Apply(body),
        ))
        .unwrap();
    }

    /// Says whether there was anything to delete.
    pub fn delete(&self, name: &str, how: DeleteParams) -> bool {
        block_on(self.api.delete(name, &how)).is_ok()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Null if the object has no condition of this type.
pub fn condition(object: &Value, kind: &str) -> Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|it| it["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

pub fn is(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}
