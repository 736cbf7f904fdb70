//! `tollgate doctor`

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use futures::future::try_join_all;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, name_of, namespace},
    observer::Observer,
    page::{Page, Tone},
};
use crate::{
    api::{
        self,
        kinds::{Kind, KueueVersion},
        kueue_config, manifests, names, provisioning,
    },
    client::{Error, Selector},
    diagnosis::{
        DataSource,
        doctor::{
            Diagnosis, Installation, Permission, Probes, Severity, examine, needed_permissions,
        },
    },
    model::{Exemption, default_queue::SystemNamespaces, provisioning::Provisioning},
};

/// Each namespace costs a dry run through every webhook.
const MOST_NAMESPACES_PROBED: usize = 20;
/// For a probe that names no queue.
const NO_QUEUE_LABEL: &str = "tollgate.dev/probe";

#[derive(Args)]
pub struct DoctorArgs {
    /// Where to try a new pod, besides the namespaces that have queues
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// The controller's ServiceAccount
    #[arg(long, value_name = "NAME", default_value = "tollgate", value_parser = |it: &str| name_of("serviceaccount", it))]
    service_account: String,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    controller: ControllerFlags,
}

pub async fn run(args: &DoctorArgs) -> Result<Answer> {
    let mut observer = Observer::new(&args.cluster, args.namespace.clone()).await?;
    observer.read_controller(&args.controller).await;
    observer.read_cluster().await;
    observer.read(Kind::NodeFeature).await;
    observer.read(Kind::Namespace).await;
    let mut probes = Probes {
        service_account: args.service_account.clone(),
        system: system_namespaces(&observer),
        provisioning: read_provisioning(&mut observer).await,
        is_admission_check_only: observer.settings.admission_check_only,
        ..Probes::default()
    };
    read_image_checks(&mut observer, &mut probes).await;
    read_pods(&mut observer, &mut probes).await;
    probe_kueue(&mut observer, &mut probes).await;
    probe_webhooks(&mut observer, &mut probes).await;
    probe_permissions(&mut observer, &mut probes).await;
    read_policies(&mut observer, &mut probes).await;

    let diagnosis = examine(&observer.view, &probes);
    args.output.print(&diagnosis, || text(&diagnosis))?;
    Ok(match (diagnosis.count(Severity::Fault), diagnosis.count(Severity::Unchecked)) {
        (1.., _) => Answer::No,
        (_, unchecked) if unchecked == diagnosis.findings.len() => Answer::CannotTell,
        _ => Answer::Yes,
    })
}

pub fn system_namespaces(observer: &Observer<'_>) -> SystemNamespaces {
    SystemNamespaces {
        tollgate: observer.flags.system_namespace.clone(),
        kueue: observer.settings.kueue_namespace.clone(),
    }
}

async fn read_pods(observer: &mut Observer<'_>, probes: &mut Probes) {
    let [ours, kueues] = names::queue_selectors().map(Selector::labels);
    probes.pods = observer.pods(ours).await;
    let by_kueues_label = observer.pods(kueues).await;
    probes.queues_by_kueues_label = by_kueues_label.iter().any(|it| it.queue.is_some());
    if probes.pods.iter().any(|it| it.left_alone) {
        let of_parent = |object: &DynamicObject| {
            let is_taken = object.annotations().contains_key(names::KUEUE_PARENT_ANNOTATION);
            Ok(is_taken.then_some(api::pod::decode(object)?.id.to_string()))
        };
        let ours = Selector::labels(names::QUEUE_LABEL);
        let found = observer.list(DataSource::OtherPods, Kind::Pod, "", &ours, of_parent).await;
        probes.pods_of_kueues_parents = found.into_iter().flatten().collect();
    }
    probes.pods.extend(by_kueues_label);
}

async fn read_image_checks(observer: &mut Observer<'_>, probes: &mut Probes) {
    let decode = |check: &DynamicObject| {
        let is_inactive = api::check::decode_missing_condition(check)?.is_some();
        Ok((check.name_any(), api::queue::decode_admission_check(check)?, is_inactive))
    };
    let (source, all) = (DataSource::Provisioning, Selector::default());
    for (name, controller, is_inactive) in
        observer.list(source, Kind::AdmissionCheck, "", &all, decode).await
    {
        probes.inactive_checks.extend(is_inactive.then(|| name.clone()));
        observer.view.cluster.admission_checks.insert(name, controller);
    }
    let (source, edited) = (DataSource::OtherWorkloads, Selector::labels(names::CHECK_LABEL));
    let edited = observer.list(source, Kind::Workload, "", &edited, api::check::decode).await;
    probes.held_jobs = edited.into_iter().filter(|it| it.is_held()).map(|it| it.workload).collect();
}

async fn read_provisioning(observer: &mut Observer<'_>) -> Provisioning {
    if observer.view.cluster.cluster_queues.values().all(|it| it.admission_checks.is_empty()) {
        return Provisioning::default();
    }
    let (source, all) = (DataSource::Provisioning, &Selector::default());
    let checks =
        observer.list(source, Kind::AdmissionCheck, "", all, provisioning::decode_check).await;
    let checks = Vec::from_iter(checks.into_iter().flatten());
    if checks.is_empty() {
        return Provisioning::default();
    }
    let kind = Kind::ProvisioningRequestConfig;
    let configs = observer.list(source, kind, "", all, provisioning::decode_config).await;
    let decode = provisioning::decode_request;
    let mut requests = observer.load_list(Kind::ProvisioningRequest, "", all, decode).await;
    // Every Kueue that serves v1beta2 needs version v1 of these.
    if matches!(requests, Ok(None)) && observer.kubernetes.kueue == KueueVersion::V1beta1 {
        requests = observer.load_list(Kind::ProvisioningRequestV1beta1, "", all, decode).await;
    }
    let requests = observer.seen(source, requests).flatten();
    Provisioning { checks, configs: configs.into_iter().collect(), requests }
}

async fn probe_kueue(observer: &mut Observer<'_>, probes: &mut Probes) {
    let (source, name) = (DataSource::KueueConfiguration, kueue_config::WORKLOAD_CRD);
    let is_embedded = |it: &DynamicObject| Ok(it.labels().contains_key(names::EMBEDDED_CRD_LABEL));
    probes.has_embedded_crds =
        observer.get(source, Kind::CustomResourceDefinition, name, is_embedded).await;
    let named = Selector::fields(format!("metadata.name={}", kueue_config::CONFIG_MAP));
    probes.kueue_configuration = observer
        .list(
            source,
            Kind::ConfigMap,
            &observer.settings.kueue_namespace.clone(),
            &named,
            kueue_config::decode,
        )
        .await
        .pop();
}

/// Dry runs show what Kueue's webhook would do to a pod with each queue label, and with none.
async fn probe_webhooks(observer: &mut Observer<'_>, probes: &mut Probes) {
    for kind in [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration] {
        let (all, decode) = (Selector::default(), api::webhook::decode);
        let found = observer.list(DataSource::Webhooks, kind, "", &all, decode).await;
        probes.pod_webhooks.extend(found.into_iter().flatten());
    }
    let queues = observer.view.cluster.local_queues.values();
    let by_risk: BTreeSet<_> =
        queues.map(|it| (it.name != "default", it.namespace.clone())).collect();
    let mut namespaces: BTreeSet<_> =
        by_risk.into_iter().map(|it| it.1).take(MOST_NAMESPACES_PROBED).collect();
    namespaces.insert(observer.namespace.clone());

    let (mut failure, mut is_answered) = (None, false);
    for namespace in namespaces {
        let claims = async |label| {
            let pods = observer.kubernetes.object(Kind::Pod, &namespace, "");
            let pod = api::pod::decode(&pods.dry_run(manifests::probe(label)).await?);
            Ok::<_, Error>(pod.is_ok_and(|it| it.exemption == Some(Exemption::KueuePod)))
        };
        let [kueues, ours, neither] =
            [names::KUEUE_QUEUE_LABEL, names::QUEUE_LABEL, NO_QUEUE_LABEL].map(&claims);
        match tokio::try_join!(kueues, ours, neither) {
            Ok((kueues, ours, neither)) => {
                is_answered = true;
                probes.claims_labelled_pods |= kueues;
                probes.defaulting_namespaces.extend(neither.then(|| namespace.clone()));
                probes.claiming_namespaces.extend(ours.then_some(namespace));
            }
            Err(error)
                if error.why().contains("failed calling webhook")
                    && error.why().contains(".kb.io") =>
            {
                (probes.webhook_failure, failure) = (Some(error.why()), Some(error));
                break;
            }
            Err(error) => failure = Some(error),
        }
    }
    if let (Some(error), false) = (failure, is_answered) {
        observer.seen::<()>(DataSource::DryRun, Err(error));
    }
}

async fn probe_permissions(observer: &mut Observer<'_>, probes: &mut Probes) {
    let namespace = &probes.system.tollgate;
    let user = format!("system:serviceaccount:{namespace}:{}", probes.service_account);
    let groups = json!([
        "system:authenticated",
        "system:serviceaccounts",
        format!("system:serviceaccounts:{namespace}")
    ]);
    let is_denied = async |it: Permission| {
        let (resource, subresource) = it.resource.split_once('/').unwrap_or((it.resource, ""));
        let attributes = json!({
            "namespace": it.is_local.then_some(namespace),
            "group": it.group,
            "resource": resource,
            "subresource": subresource,
            "name": it.name,
            "verb": it.verb,
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "metadata": {},
            "spec": {"user": user, "groups": groups, "resourceAttributes": attributes},
        });
        let answer =
            observer.kubernetes.object(Kind::SubjectAccessReview, "", "").dry_run(review).await?;
        Ok((answer.data["status"]["allowed"] != true).then_some(it))
    };
    let needed = needed_permissions(Installation {
        is_embedded: observer.view.is_embedded.or(probes.has_embedded_crds) == Some(true),
        has_image_check: observer.view.cluster.has_image_check(),
        is_admission_check_only: probes.is_admission_check_only,
    });
    let answers = try_join_all(needed.into_iter().map(is_denied)).await;
    probes.denied =
        observer.seen(DataSource::Permissions, answers).into_iter().flatten().flatten().collect();
}

async fn read_policies(observer: &mut Observer<'_>, probes: &mut Probes) {
    let validating = bound_policies(observer, Kind::ValidatingAdmissionPolicyBinding).await;
    probes.has_bypass_policy = validating.map(|it| it.contains(&json!("tollgate-bypass")));
    for (kind, component) in [
        (Kind::MutatingAdmissionPolicyBinding, "config/components/gate-policy-v1"),
        (Kind::MutatingAdmissionPolicyBindingV1beta1, "config/components/gate-policy"),
    ] {
        if let Some(mutating) = bound_policies(observer, kind).await {
            probes.gate_policy_component = Some(component);
            probes.has_gate_policy = mutating.contains(&json!("tollgate-gate"));
            probes.has_default_queue_policy = mutating.contains(&json!("tollgate-default-queue"));
            break;
        }
    }
}

/// The names of the policies that have a binding. `None` if the kind is missing or cannot be read.
async fn bound_policies(observer: &mut Observer<'_>, kind: Kind) -> Option<Vec<Value>> {
    let name = |it: &DynamicObject| Ok(it.data["spec"]["policyName"].clone());
    let outcome = observer.load_list(kind, "", &Selector::default(), name).await;
    observer.seen(DataSource::Policies, outcome)?
}

fn text(diagnosis: &Diagnosis) -> String {
    let mut page = Page::new();
    let mut findings: Vec<_> = diagnosis.findings.iter().collect();
    // The worst findings come last, so that they stay on the screen.
    findings.sort_by_key(|it| std::cmp::Reverse(it.severity));
    for finding in findings {
        let mark = match finding.severity {
            Severity::Fault => (Tone::Bad, "FAULT   "),
            Severity::Advice => (Tone::Doubtful, "advice  "),
            Severity::Unchecked => (Tone::Faint, "?       "),
            Severity::Ok => (Tone::Good, "ok      "),
        };
        if !finding.fixes.is_empty() {
            page.gap();
        }
        let check = format!("{:<16}", finding.check);
        page.row(&[mark, (Tone::Plain, &check)], Tone::Plain, &finding.summary);
        page.fixes(2, &finding.fixes);
    }
    page.unseen(&diagnosis.unseen);
    page.gap();
    let [faults, advice, unchecked] =
        [Severity::Fault, Severity::Advice, Severity::Unchecked].map(|it| diagnosis.count(it));
    let totals = format!("Faults: {faults}. Advice: {advice}. Not checked: {unchecked}.");
    page.paragraph(Tone::Strong, &totals);
    page.into_text()
}
