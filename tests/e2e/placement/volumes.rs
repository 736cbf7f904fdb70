//! Volumes that can be attached in one zone only.

use std::cell::RefCell;

use super::{file, forecast};
use crate::lab::{controller::*, *};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Flavors `a` and `b`, each of one zone. Its storage objects are removed on drop.
struct Zones {
    lab: Lab,
    outside: RefCell<Vec<String>>,
}

impl Zones {
    fn new() -> Self {
        let lab = Lab::new();
        for zone in ["a", "b"] {
            lab.flavor(zone, &[(ZONE, zone)], json!({}));
            lab.node(zone, "amd64", "", &[(ZONE, zone)]);
        }
        lab.queue(&[], json!({"resourceGroups": [lab.group("cpu", 8, &["a", "b"])]}));
        Self { lab, outside: RefCell::default() }
    }

    fn apply(&self, api_version: &str, kind: &str, name: &str, rest: Value) {
        let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
        let path = format!("{}/{}-storage.json", env!("CARGO_TARGET_TMPDIR"), self.lab.name);
        std::fs::write(&path, merged(rest, head).to_string()).unwrap();
        kubectl(&format!("apply -n {} -f {path}", self.lab.name)).unwrap();
        if kind != "PersistentVolumeClaim" {
            self.outside.borrow_mut().push(format!("{kind}/{name}"));
        }
    }

    fn claim(&self, name: &str, class: &str) {
        self.apply("v1", "PersistentVolumeClaim", name, json!({"spec": claim_spec(class)}));
    }

    /// A volume that is set aside for the claim, with these labels or this node affinity.
    fn volume_with(&self, claim: &str, placement: Value) {
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "disk.example.com", "volumeHandle": self.lab.own(claim)},
            "claimRef": {"namespace": self.lab.name, "name": claim},
        });
        let volume = merged(json!({"spec": spec}), placement);
        self.apply("v1", "PersistentVolume", &self.lab.own(claim), volume);
    }

    fn volume(&self, claim: &str, zone: &str) {
        let rule = json!({"key": ZONE, "operator": "In", "values": [self.lab.own(zone)]});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        self.volume_with(claim, json!({"spec": {"nodeAffinity": {"required": terms}}}));
    }

    /// A pod that mounts the claim of its own name.
    fn reader(&self, name: &str) -> Draft<'_> {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
        self.lab.pod(name).spec(json!({"volumes": [volume]}))
    }

    /// The same, with its claim and a volume in this zone.
    fn reader_in(&self, name: &str, zone: &str) -> Draft<'_> {
        self.volume(name, zone);
        self.claim(name, "");
        self.reader(name)
    }
}

impl Drop for Zones {
    fn drop(&mut self) {
        self.outside.take().iter().for_each(|it| _ = kubectl(&format!("delete --wait=false {it}")));
    }
}

fn claim_spec(class: &str) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": class,
    })
}

#[track_caller]
fn assert_runs_in(pod: &Pod<'_>, zone: &str) {
    assert_eq!([pod.node(), pod.annotation("flavors")], [zone; 2]);
}

#[test]
fn a_pod_gets_the_flavor_of_its_volumes_zone_as_foreseen() {
    needs!(Kubernetes(1, 27), Cli);
    let zones = Zones::new();
    let old_label = json!({"failure-domain.beta.kubernetes.io/zone": zones.lab.own("b")});
    zones.volume_with("labelled", json!({"metadata": {"labels": old_label}}));
    zones.claim("labelled", "");
    for draft in [
        zones.reader_in("plain", "b"),
        zones.reader_in("gated", "b").gated(),
        zones.reader("labelled"),
    ] {
        assert_eq!(forecast(&zones.lab, &draft, None).at("/forecast/flavors"), json!(["b"]));
        assert_runs_in(&draft.create(), "b");
    }
}

#[test]
fn a_pod_whose_volume_no_flavor_can_attach_is_held_and_its_claim_is_named() {
    needs!(Cli);
    let zones = Zones::new();
    let (lab, draft) = (&zones.lab, zones.reader_in("far", "c"));
    assert_eq!(forecast(lab, &draft, Some("NoMatchingFlavor")).says(&["claim far"]).code, 1);
    let (pod, path) = (zones.reader("far").create(), file(lab, &draft));
    pod.waits("NoMatchingFlavor", &format!("claim far, which needs {ZONE}=c"));
    assert!(pod.workloads().is_empty());

    // This user may read all that Tollgate does, but for volumes.
    let (name, user) = (&lab.name, lab.as_tenant());
    let kinds = "nodes,namespaces,pods,configmaps,leases,clusterqueues,localqueues,resourceflavors,\
                 workloadpriorityclasses,workloads.kueue.x-k8s.io";
    kubectl(&format!("create clusterrole {name} --verb=get,list --resource={kinds}")).unwrap();
    kubectl(&format!("create clusterrolebinding {name} --clusterrole={name} --user={name}"))
        .unwrap();
    let roles = ["clusterrole", "clusterrolebinding"].map(|kind| format!("{kind}/{name}"));
    zones.outside.borrow_mut().extend(roles);
    let unseen = json!({"what": "PersistentVolumeClaims", "why": "forbidden"});
    let answer = lab.ask(&["explain", "far", &user], |it| items(&it["unseen"]).contains(&unseen));
    assert_eq!(answer.says(&["claim far"]).at("/cause"), "NoMatchingFlavor");
    assert_eq!(lab.ask(&["explain", "-f", &path, &user], |it| it["cause"] == "Unseen").code, 2);
}

#[test]
fn a_pod_waits_without_quota_for_its_claim_to_exist_and_be_bound() {
    needs!(Cli);
    let zones = Zones::new();
    let pod = zones.reader("late").create();
    pod.waits("VolumeNotReady", "PersistentVolumeClaim late does not exist");
    zones.claim("late", "");
    pod.waits("VolumeNotReady", "is not bound yet");
    zones.lab.ask(&["explain", "late"], |it| it["cause"] == "VolumeNotReady");
    assert!(pod.workloads().is_empty());
    zones.volume("late", "b");
    assert_runs_in(&pod, "b");
}

#[test]
fn an_ephemeral_volume_steers_too() {
    let zones = Zones::new();
    zones.volume("scratch-data", "b");
    let ephemeral = json!({"volumeClaimTemplate": {"spec": claim_spec("")}});
    let volumes = json!({"volumes": [{"name": "data", "ephemeral": ephemeral}]});
    assert_runs_in(&zones.lab.pod("scratch").spec(volumes).create(), "b");
}

#[test]
fn a_claim_that_waits_for_its_pod_leaves_it_the_zones_of_its_class() {
    let zones = Zones::new();
    let only_b =
        json!([{"matchLabelExpressions": [{"key": ZONE, "values": [zones.lab.own("b")]}]}]);
    for (name, topologies, expected) in [("any", json!([]), "a"), ("only-b", only_b, "b")] {
        let class = json!({
            "provisioner": "disk.example.com",
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowedTopologies": topologies,
        });
        zones.apply("storage.k8s.io/v1", "StorageClass", &zones.lab.own(name), class);
        zones.claim(name, &zones.lab.own(name));
        let pod = zones.reader(name).create();
        until("the release", || pod.is_released());
        assert_eq!(pod.annotation("flavors"), expected);
    }
}

#[test]
fn each_member_of_a_group_goes_to_the_zone_of_its_own_volume() {
    let zones = Zones::new();
    let members = [("first", "b"), ("second", "a"), ("third", "b")]
        .map(|(name, zone)| (zones.reader_in(name, zone).in_group("g", 3).create(), zone));
    members.iter().for_each(|(pod, zone)| assert_runs_in(pod, zone));
    assert_eq!(items(&members[0].0.workload()["spec"]["podSets"]).len(), 2);
}

#[test]
fn a_snapshot_and_a_new_controller_both_know_a_waiting_pods_zone() {
    needs!(OwnController, WholeCluster);
    let zones = Zones::new();
    let draft = zones.reader_in("early", "b");
    let phase = format!("get pvc early -n {} -o jsonpath={{.status.phase}}", zones.lab.name);
    until("the claim to be bound", || kubectl(&phase).is_some_and(|it| it == "Bound"));
    let pod = draft.create();

    let path = format!("{}/{}.yaml", env!("CARGO_TARGET_TMPDIR"), zones.lab.name);
    std::fs::write(&path, command("snapshot", &[]).1).unwrap();
    let report = command("simulate", &["-f", &path, "--run-for=1h", "-ojson"]).1;
    let report: Value = serde_json::from_str(&report).unwrap();
    let ours = items(&report["pods"]).iter().find(|it| it["namespace"] == zones.lab.name);
    assert_eq!(ours.unwrap()["flavors"], json!([zones.lab.own("b")]));

    let _controller = Controller::start(&[NO_LEASE]);
    assert_runs_in(&pod, "b");
}
