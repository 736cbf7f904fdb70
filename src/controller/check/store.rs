//! The Workloads that the check may have to answer for, and which of them have changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::model::{
    Condition, Origin, Pod,
    check::{CheckedWorkload, PodSetPod},
    condition, namespaced,
};

/// Empty unless this replica leads, and the cluster has an image check or what one has left.
#[derive(Default)]
pub struct CheckStore {
    /// The unfinished ones, by [`namespaced`] name.
    workloads: HashMap<String, Arc<CheckedWorkload>>,
    /// The pull secrets of each ServiceAccount that a waiting job needs, likewise, and when they
    /// were read.
    pull_secrets: HashMap<String, (Vec<String>, Instant)>,
    /// What was known of each passed job's images. Recording it would cost every job a second
    /// write, and it matters only after an eviction.
    approved: HashMap<String, String>,
    /// Our AdmissionChecks that lack this condition.
    pub inactive: BTreeMap<String, Condition>,
    /// Whether a Workload has been seen with the check's label, which may outlast the check.
    pub has_seen_edits: bool,
    pub needs_resync: bool,
    woken: Vec<String>,
}

impl CheckStore {
    pub fn get(&self, key: &str) -> Option<&Arc<CheckedWorkload>> {
        self.workloads.get(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &CheckedWorkload> {
        self.workloads.values().map(Arc::as_ref)
    }

    pub fn set(&mut self, key: &str, job: Option<CheckedWorkload>) {
        let is_live =
            |it: &CheckedWorkload| !it.workload.deleting && !it.workload.is(condition::FINISHED);
        let Some(mut job) = job.filter(is_live) else {
            self.workloads.remove(key);
            self.approved.remove(key);
            return;
        };
        if !job.awaits_admission() {
            (job.pod_sets, job.workload.pod_sets) = Default::default();
        }
        // Only a Workload without a job may have to be requeued, which repeats these.
        if job.workload.origin != Origin::Unclaimed {
            job.workload.other_status.clear();
        }
        for set in &mut job.pod_sets {
            if let Some(evidence) = self.approved.get(key).filter(|_| !job.is_labelled) {
                set.pod.evidence = Some(evidence.clone());
            }
            if let Some((secrets, _)) = account_of(set).and_then(|it| self.pull_secrets.get(&it)) {
                set.pod.pull_secrets.clone_from(secrets);
            }
        }
        self.workloads.insert(key.into(), Arc::new(job));
        self.woken.push(key.into());
    }

    /// A ServiceAccount of the job's that has yet to be read.
    pub fn unread_account(&self, job: &CheckedWorkload) -> Option<String> {
        job.pod_sets.iter().filter_map(account_of).find(|it| !self.pull_secrets.contains_key(it))
    }

    /// Those of the job's ServiceAccounts that were last read over `age` ago.
    pub fn older_accounts(&self, job: &CheckedWorkload, age: Duration) -> BTreeSet<String> {
        let is_old = |it: &String| self.pull_secrets.get(it).is_some_and(|it| it.1.elapsed() > age);
        job.pod_sets.iter().filter_map(account_of).filter(is_old).collect()
    }

    pub fn note_approval(&mut self, key: &str, evidence: String) {
        if self.workloads.contains_key(key) {
            self.approved.insert(key.into(), evidence);
        }
    }

    pub fn set_pull_secrets(&mut self, account: &str, secrets: Vec<String>) {
        let old = self.pull_secrets.insert(account.into(), (secrets.clone(), Instant::now()));
        if old.is_some_and(|it| it.0 == secrets) {
            return;
        }
        let uses = |set: &PodSetPod| account_of(set).is_some_and(|it| it == account);
        for (key, job) in self.workloads.iter_mut().filter(|it| it.1.pod_sets.iter().any(uses)) {
            for set in Arc::make_mut(job).pod_sets.iter_mut().filter(|it| uses(it)) {
                set.pod.pull_secrets.clone_from(&secrets);
            }
            self.woken.push(key.clone());
        }
    }

    /// Forgets the ServiceAccounts that no waiting job has, and returns the others.
    pub fn accounts_in_use(&mut self) -> Vec<String> {
        let in_use: BTreeSet<_> =
            self.all().flat_map(|it| &it.pod_sets).filter_map(account_of).collect();
        self.pull_secrets.retain(|account, _| in_use.contains(account));
        self.pull_secrets.keys().cloned().collect()
    }

    pub fn wake_if(&mut self, is_concerned: impl Fn(&Pod) -> bool) {
        let concerned = self.workloads.iter().filter(|it| it.1.pods().any(&is_concerned));
        self.woken.extend(concerned.map(|it| it.0.clone()));
    }

    pub fn take_woken(&mut self) -> Vec<String> {
        mem::take(&mut self.woken)
    }

    pub fn take_resync(&mut self) -> Vec<String> {
        self.needs_resync = false;
        // An admitted Workload may list a check that has only now turned out to be ours.
        let is_open = |job: &CheckedWorkload| {
            job.awaits_admission() || job.workload.checks.iter().any(|it| it.state != "Ready")
        };
        self.workloads.iter().filter(|it| is_open(it.1)).map(|it| it.0.clone()).collect()
    }
}

fn account_of(set: &PodSetPod) -> Option<String> {
    Some(namespaced(&set.pod.id.namespace, set.service_account.as_ref()?))
}
