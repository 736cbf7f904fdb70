//! From the text of a Configuration to its settings, and to what Kueue then charges.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::decode_file;
use crate::{
    api::{dra, object},
    model::{fixtures::*, *},
};

fn read(version: &str, text: &str) -> KueueConfiguration {
    let text = format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{text}");
    decode_file(&serde_saphyr::from_str(&text).unwrap()).unwrap()
}

fn configured(text: &str) -> Cluster {
    let configuration = read("v1beta2", text);
    assert_eq!(configuration.faults, [""; 0]);
    let kueue = Kueue { configuration: Some(configuration), ..Kueue::default() };
    Cluster { kueue, ..Cluster::default() }
}

#[test]
fn v1beta1_needs_enable_and_v1beta2_does_not() {
    for (version, text, is_on) in [
        ("v1beta1", "fairSharing: {enable: true}", true),
        ("v1beta1", "fairSharing: {preemptionStrategies: [LessThanInitialShare]}", false),
        ("v1beta2", "fairSharing: {}", true),
        ("v1beta2", "fairSharing:", false),
    ] {
        assert_eq!(read(version, text).fair_sharing, is_on.then(FairSharing::default), "{text}");
    }
    let one = read("v1beta2", "fairSharing: {preemptionStrategies: [LessThanInitialShare]}");
    let strategies = one.fair_sharing.unwrap().preemption_strategies;
    assert_eq!(strategies, [PreemptionStrategy::LessThanInitialShare]);
}

#[test]
fn waiting_for_pods_has_the_defaults_of_its_version() {
    let waits = |version, text| read(version, text).wait_for_pods_ready;
    assert_eq!(waits("v1beta2", ""), Some(WaitForPodsReady::default()));
    assert_eq!(waits("v1beta2", "featureGates: {DisableWaitForPodsReady: true}"), None);
    assert_eq!(waits("v1beta1", "waitForPodsReady: {timeout: 1m}"), None);
    let old = waits("v1beta1", "waitForPodsReady: {enable: true}").unwrap();
    assert_eq!((old.timeout.as_mins(), old.blocks_admission), (5, true));
    let text = "waitForPodsReady:
  recoveryTimeout: '0'
  requeuingStrategy: {timestamp: Creation, backoffLimitCount: 2, backoffBaseSeconds: 1}";
    let expected = WaitForPodsReady {
        recovery_timeout: None,
        requeues_by_creation: true,
        backoff_limit: Some(2),
        backoff_base: SignedDuration::from_secs(1),
        ..WaitForPodsReady::default()
    };
    assert_eq!(waits("v1beta2", text), Some(expected));
}

#[test]
fn admission_fair_sharing_follows_its_gate() {
    let text = "admissionFairSharing: {usageHalfLifeTime: 168h, resourceWeights: {cpu: 2}}";
    let sharing = read("v1beta2", text).admission_fair_sharing.unwrap();
    assert_eq!(sharing.usage_half_life.as_hours(), 168);
    assert_eq!(sharing.usage_sampling_interval.as_mins(), 5);
    assert_eq!(sharing.resource_weights["cpu"], 2.0);
    let off = format!("{text}\nfeatureGates: {{AdmissionFairSharing: false}}");
    assert_eq!(read("v1beta2", &off).admission_fair_sharing, None);
}

#[test]
fn a_faulty_section_is_named_and_costs_no_other_setting() {
    let read = read(
        "v1beta2",
        "integrations: {frameworks: [pod]}
resources: {transformations: [{input: cpu, outputs: {credits: lots}}]}
waitForPodsReady: {timeout: soon}
fairSharing: {}",
    );
    assert!(read.frameworks == ["pod"] && read.fair_sharing.is_some());
    let places = Vec::from_iter(read.faults.iter().map(|it| it.split(':').next().unwrap()));
    assert_eq!(
        places,
        ["resources.transformations[0].outputs.credits", "waitForPodsReady.timeout"]
    );
}

#[test]
fn what_would_change_admission_and_is_not_modelled_is_listed() {
    let text = "resources: {rounding: Down, spare: []}
featureGates: {PriorityBoost: true, FlavorFungibility: true, LocalQueueMetrics: false}";
    let expected = ["resources.rounding", "featureGates.PriorityBoost=true"];
    assert_eq!(read("v1beta2", text).unmodelled, expected);
}

#[test]
fn requests_are_excluded_then_transformed_then_rounded_up() {
    let cluster = configured(
        "resources:
  excludeResourcePrefixes: [ephemeral-, x/hidden]
  transformations:
  - {input: x/hidden, outputs: {credits: 1}}
  - {input: x/mig, strategy: Replace, outputs: {x/memory: 5Gi, credits: 10}}
  - {input: x/kept, outputs: {credits: 0.5, cpu: 1u}}
  - {input: x/free, strategy: Replace}
  - {input: x/cores, strategy: Replace, multiplyBy: x/gpu, outputs: {x/all-cores: '1'}}
  - {input: x/bytes, strategy: Replace, outputs: {credits: 0.000000001}}
  - {input: x/allowance, strategy: Replace, outputs: {credits: -4}}",
    );
    for (requests, expected) in [
        ("cpu=1500m memory=1500m ephemeral-storage=1Gi x/hidden=1", "cpu=1500m memory=2"),
        ("x/mig=2", "x/memory=10Gi credits=20"),
        ("x/kept=3 x/free=1", "x/kept=3 credits=2 cpu=1m"),
        ("x/kept=1 x/bytes=500M", "x/kept=1 credits=1 cpu=1m"),
        ("x/cores=30 x/gpu=2", "x/all-cores=60 x/gpu=2"),
        ("x/cores=30", "x/all-cores=30"),
        ("x/mig=1 x/allowance=1", "x/memory=5Gi credits=6"),
        ("credits=3 x/allowance=1", "credits=3"),
    ] {
        let charged = cluster.charged_requests("ns", &template(requests));
        assert_eq!(charged, Ok(amounts(expected)), "{requests}");
    }
    let charged = cluster.charged_requests("ns", &template("x/mig=2")).unwrap();
    assert_eq!(charged["x/memory"].to_string(), "10Gi");
}

#[test]
fn a_queue_may_be_told_to_ignore_what_it_does_not_cover() {
    let group = ResourceGroup { covered: vec!["cpu".into(), "pods".into()], flavors: vec![] };
    let queue = ClusterQueue { groups: vec![group], ..ClusterQueue::default() };
    let demand = |text| configured(text).demand(&queue, "ns", &template("cpu=1 x/a=1 x/b=0"), 2);
    assert_eq!(demand(""), Ok(amounts("cpu=2 pods=2 x/a=2")));
    let ignoring = "resources: {quotaCheckStrategy: IgnoreUndeclared}";
    assert_eq!(demand(ignoring), Ok(amounts("cpu=2 pods=2")));
}

const MAPPINGS: &str = "resources:
  deviceClassMappings:
  - {name: x/gpus, deviceClassNames: [big, small]}
  - {name: x/memory, deviceClassNames: [split], sources: [{counter: {name: memory}}]}";

#[test]
fn claimed_devices_are_charged_under_their_mapping() {
    let charge = |requests: Value| {
        let mut cluster = configured(MAPPINGS);
        let spec = json!({"spec": {"devices": {"requests": requests}}});
        let requests = dra::decode_claim_template(&object(json!({"metadata": {}, "spec": spec})));
        cluster.dra.set_claim(DeviceClaim::Template("ns/t".into()), requests.ok());
        let resource_claims = vec![json!({"name": "c", "resourceClaimTemplateName": "t"})];
        cluster.charged_requests("ns", &Template { resource_claims, ..template("cpu=1") })
    };
    let of = |class| json!({"exactly": {"deviceClassName": class}});
    let two = json!({"exactly": {"deviceClassName": "small", "count": 2, "selectors": [{}]}});
    assert_eq!(charge(json!([of("big"), two])), Ok(amounts("cpu=1 x/gpus=3")));
    for refused in [
        of("unmapped"),
        json!({"firstAvailable": [{"deviceClassName": "big"}]}),
        json!({"exactly": {"deviceClassName": "big", "allocationMode": "All"}}),
        json!({"exactly": {"deviceClassName": "big", "adminAccess": true}}),
    ] {
        assert!(matches!(charge(json!([refused])), Err(ChargeError::Inadmissible(_))), "{refused}");
    }
    assert!(matches!(charge(json!([of("split")])), Err(ChargeError::Unknown(_))));
    assert!(matches!(charge(Value::Null), Err(ChargeError::Unknown(_))));
}

#[test]
fn an_extended_resource_of_a_device_class_is_charged_as_that_class() {
    let mut cluster = configured(MAPPINGS);
    cluster.device_classes = labels("big=x/big other=x/other split=x/split");
    let charge = |requests| cluster.charged_requests("ns", &template(requests));
    assert_eq!(charge("x/big=2 x/other=1"), Ok(amounts("x/gpus=2 x/other=1")));
    assert!(matches!(charge("x/split=1"), Err(ChargeError::Inadmissible(_))));
}
