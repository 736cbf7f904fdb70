//! Estimates for a command: its own if the user can see every namespace, and else the leader's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::{ResourceExt, api::DynamicObject};

use super::observer::Observer;
use crate::{
    admission::FreeQuota,
    api::{self, kinds::Kind, names},
    client::Selector,
    diagnosis::{
        DataSource,
        estimate::{StartEstimate, lacks_run_times},
    },
    estimate::Estimates,
    model::{JobTiming, LabelSelector, Pod, Workload, namespaced},
};

impl Observer<'_> {
    /// For the Workloads that are `wanted`, by UID. The queues, the Workloads and Kueue's rules must
    /// have been read. `jobs` are drafts, and `pods` may include some.
    pub async fn estimates(
        &mut self,
        wanted: impl Fn(&Workload) -> bool,
        pods: &[Arc<Pod>],
        jobs: BTreeMap<String, JobTiming>,
    ) -> HashMap<String, StartEstimate> {
        let wanted = Vec::from_iter(
            self.view.workloads.iter().filter(|it| it.wants_quota() && wanted(it)).cloned(),
        );
        let can_estimate = self.view.can_estimate() && !wanted.is_empty();
        let mut own =
            if can_estimate { self.own_estimates(pods, jobs).await } else { Estimates::new() };

        let is_open =
            |it: &&Arc<Workload>| !can_estimate || own.get(&it.uid).is_some_and(lacks_run_times);
        let mut namespaces = Vec::from_iter(wanted.iter().filter(is_open).map(|it| &it.namespace));
        namespaces.sort();
        namespaces.dedup();
        let published = match namespaces[..] {
            [] => BTreeMap::new(),
            [only] => self.published_estimates(only).await,
            _ => self.published_estimates("").await,
        };
        let best = |workload: &Arc<Workload>| {
            let list = published.get(&workload.namespace);
            let theirs = list.and_then(|it| Some((it.get(&workload.uid)?, it.at)));
            let best = StartEstimate::best(own.remove(&workload.uid), theirs, self.view.now)?;
            Some((workload.uid.clone(), best))
        };
        wanted.iter().filter_map(best).collect()
    }

    async fn own_estimates(
        &mut self,
        pods: &[Arc<Pod>],
        drafts: BTreeMap<String, JobTiming>,
    ) -> Estimates {
        let mut queues = self.view.cluster.cluster_queues.values();
        if queues.any(|it| it.namespace_selector != Some(LabelSelector::default())) {
            self.read(Kind::Namespace).await;
        }
        let mut jobs = BTreeMap::new();
        if self.view.workloads.iter().any(|it| it.job().is_some()) {
            let decode = |it: &DynamicObject| {
                let key = namespaced(&it.namespace().unwrap_or_default(), &it.name_any());
                Ok((key, api::timing::decode_job(it)?))
            };
            let queued = Selector::labels(names::KUEUE_QUEUE_LABEL);
            jobs.extend(self.list(DataSource::Jobs, Kind::Job, "", &queued, decode).await);
        }
        jobs.extend(drafts);
        let free_quota =
            FreeQuota::ALL.into_iter().find(|it| it.name() == self.settings.free_quota);
        self.view.estimates(pods, &jobs, free_quota.unwrap_or_default())
    }

    /// By namespace. An empty name stands for all.
    async fn published_estimates(
        &mut self,
        namespace: &str,
    ) -> BTreeMap<String, api::estimates::Published> {
        let ours = Selector::fields(format!("metadata.name={}", names::ESTIMATES));
        let decode = |it: &DynamicObject| {
            Ok((it.namespace().unwrap_or_default(), api::estimates::decode(it)?))
        };
        self.list(DataSource::Estimates, Kind::ConfigMap, namespace, &ours, decode)
            .await
            .into_iter()
            .collect()
    }
}
