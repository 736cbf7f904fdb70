//! `tollgate doctor`

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use futures::future::try_join_all;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, name_of, namespace},
    observer::Observer,
    page::{Page, Tone},
};
use crate::{
    api::{self, kinds::Kind, kueue_config, manifests, names},
    client::{Error, Selector},
    diagnosis::{
        DataSource,
        doctor::{Diagnosis, Permission, Probes, Severity, examine, needed_permissions},
    },
    model::Exemption,
};

/// Each namespace costs a dry run through every webhook.
const MOST_NAMESPACES_PROBED: usize = 20;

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
    let mut probes = Probes {
        pods: observer.labelled_pods().await,
        service_account: args.service_account.clone(),
        system_namespace: args.cluster.system_namespace.clone(),
        ..Probes::default()
    };
    probe_kueue(&mut observer, &mut probes).await;
    probe_webhooks(&mut observer, &mut probes).await;
    probe_permissions(&mut observer, &mut probes).await;
    probes.has_bypass_policy =
        binds(&mut observer, Kind::ValidatingAdmissionPolicyBinding, "tollgate-bypass").await;
    probes.has_gate_policy =
        binds(&mut observer, Kind::MutatingAdmissionPolicyBinding, "tollgate-gate").await
            == Some(true);

    let diagnosis = examine(&observer.view, &probes);
    args.output.print(&diagnosis, || text(&diagnosis))?;
    Ok(match (diagnosis.count(Severity::Fault), diagnosis.count(Severity::Unchecked)) {
        (1.., _) => Answer::No,
        (_, unchecked) if unchecked == diagnosis.findings.len() => Answer::CannotTell,
        _ => Answer::Yes,
    })
}

async fn probe_kueue(observer: &mut Observer<'_>, probes: &mut Probes) {
    let (source, name) = (DataSource::KueueConfiguration, "workloads.kueue.x-k8s.io");
    let is_embedded = |it: &DynamicObject| Ok(it.labels().contains_key(names::EMBEDDED_CRD_LABEL));
    probes.has_embedded_crds =
        observer.get(source, Kind::CustomResourceDefinition, name, is_embedded).await;
    let named = Selector::fields(format!("metadata.name={}", kueue_config::CONFIG_MAP));
    probes.kueue_configuration =
        observer.list(source, Kind::ConfigMap, "", &named, kueue_config::decode).await.pop();
}

/// Dry runs show what Kueue's webhook would do to a pod with each of the queue labels.
async fn probe_webhooks(observer: &mut Observer<'_>, probes: &mut Probes) {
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
        match tokio::try_join!(claims(names::KUEUE_QUEUE_LABEL), claims(names::QUEUE_LABEL)) {
            Ok((kueues, ours)) => {
                is_answered = true;
                probes.claims_labelled_pods |= kueues;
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
    let namespace = &probes.system_namespace;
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
    let needed =
        needed_permissions(observer.view.is_embedded.or(probes.has_embedded_crds) == Some(true));
    let answers = try_join_all(needed.into_iter().map(is_denied)).await;
    probes.denied =
        observer.seen(DataSource::Permissions, answers).into_iter().flatten().flatten().collect();
}

/// Whether a binding names the policy. `None` if the kind is missing or cannot be read.
async fn binds(observer: &mut Observer<'_>, kind: Kind, policy: &str) -> Option<bool> {
    let names_it = |it: &DynamicObject| Ok(it.data["spec"]["policyName"] == policy);
    let outcome = observer.load_list(kind, "", &Selector::default(), names_it).await;
    Some(observer.seen(DataSource::Policies, outcome)??.contains(&true))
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
