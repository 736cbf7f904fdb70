//! A Workload that has no quota: what it asks, who has that, and who is ahead.

use std::cmp::Reverse;

use super::{Explainer, QuotaRequest, Stage, Stop, cause};
use crate::{
    diagnosis::{DataSource, Fix, age, words::some},
    model::{
        Amounts, ClusterQueue, PreemptionPolicy, Quantity, Workload, add_to, condition, eviction,
    },
    quota::{self, Ledger},
};

impl QuotaRequest {
    fn request(&self) -> String {
        format!("Flavor {}: it asks for {} {}", self.flavor, self.asked, self.resource)
    }

    pub(super) fn describe(&self) -> String {
        format!("{}, with {} of {} in use", self.request(), self.used, self.quota)
    }
}

impl Explainer<'_> {
    pub(super) fn waits_for_quota(&self, summary: String) -> Box<Stop> {
        let headline = if self.is_draft { "would wait for quota" } else { "is waiting for quota" };
        Stop::at(Stage::Quota, cause::WAITING_FOR_QUOTA, headline, summary)
    }

    pub(super) fn short_of_quota(
        &mut self,
        queue: Option<&ClusterQueue>,
        workload: &Workload,
    ) -> Box<Stop> {
        let refusal = workload.condition(condition::QUOTA_RESERVED).filter(|it| !it.holds());
        let reported = refusal.map(|it| &it.message).filter(|it| !it.is_empty());
        let reported = reported.map(|it| format!("The admitter says: {it}"));
        let Some(queue) = queue else {
            let asked = workload.requests().into_iter().map(|(name, it)| format!("{it} {name}"));
            let ours = self.view.all_workloads().into_iter().filter(|it| {
                it.holds_quota() && it.queue == workload.queue && it.namespace == workload.namespace
            });
            let ours = some(ours.map(Workload::description));
            let holders =
                (!ours.is_empty()).then(|| format!("In this namespace, quota is held by {ours}"));
            let stop = self.waits_for_quota(format!("It asks for {}", some(asked)));
            return stop.details(holders).details(reported);
        };
        self.quota = self.uses(queue, workload);
        if let Some(stop) = self.beyond_quota(queue, workload) {
            return stop;
        }
        let short: Vec<_> = self.quota.iter().filter(|it| it.used + it.asked > it.quota).collect();
        let raise = short.first().map(|it| self.raise(queue, it, it.used + it.asked));
        let outrank =
            (queue.preemption != PreemptionPolicy::Never && !short.is_empty()).then(|| {
                Fix::new("Create it with a higher priority than those, so that it preempts them")
                    .writing("priorityClassName: CLASS")
            });
        let cohort = queue.cohort.is_some().then(|| {
            "The queue can also borrow from its cohort, and these figures leave that out".into()
        });
        self.waits_for_quota(self.queue_position(queue, workload))
            .details(short.iter().map(|it| self.shortage(queue, it)).chain(cohort))
            .details(reported.filter(|_| short.is_empty() || self.involves_preemption(workload)))
            .fixes(raise.into_iter().chain(outrank))
    }

    /// Whether it has preempted others or has been preempted, which the figures do not show.
    fn involves_preemption(&self, workload: &Workload) -> bool {
        let is_its_victim =
            |other: &&Workload| other.holds_quota() && other.preemptor_uid() == Some(&workload.uid);
        quota::is_waiting_for_preempted(workload)
            || workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED)
            || self.view.all_workloads().iter().any(is_its_victim)
    }

    /// What the Workload asks of each flavor that it may get.
    pub(super) fn uses(&self, queue: &ClusterQueue, workload: &Workload) -> Vec<QuotaRequest> {
        let view = self.view;
        let ledger = Ledger::of(quota::holders(queue, &view.all_workloads()));
        let reported =
            view.reports.get(&queue.name).filter(|_| !view.sees(&[DataSource::OtherWorkloads]));
        let mut uses = Vec::new();
        for quota in queue.quotas() {
            let (flavor, mut asked) = (view.cluster.flavors.get(&quota.flavor), Amounts::new());
            for set in &workload.pod_sets {
                if flavor.is_none_or(|it| it.mismatch(&set.template).is_none()) {
                    add_to(&mut asked, &queue.demand(&set.template, set.remaining()));
                }
            }
            for (resource, &nominal) in &quota.nominal {
                let Some(&asked) = asked.get(resource) else { continue };
                let used =
                    reported.and_then(|it| it.usage.get(&quota.flavor)?.get(resource).copied());
                let used = used.unwrap_or_else(|| ledger.used(&quota.flavor, resource));
                let (flavor, resource) = (quota.flavor.clone(), resource.clone());
                uses.push(QuotaRequest { flavor, resource, asked, used, quota: nominal });
            }
        }
        uses
    }

    /// For a Workload that would not fit an empty queue.
    fn beyond_quota(&self, queue: &ClusterQueue, workload: &Workload) -> Option<Box<Stop>> {
        let headline = "asks for more than its queue has";
        let stop = |summary| Stop::at(Stage::Quota, cause::EXCEEDS_QUOTA, headline, summary);
        let demand = workload.pod_sets.iter().flat_map(|it| queue.demand(&it.template, 1));
        if let Some(resource) = demand.map(|it| it.0).find(|it| !queue.covers(it)) {
            let add = format!(
                "Add {resource} to the queue's coveredResources, with a quota in each flavor"
            );
            let remove = Fix::new(format!("Create the pod without its request for {resource}"));
            let stop = stop(format!("ClusterQueue {} has no quota for {resource}", queue.name));
            return Some(stop.fixes([self.view.edit_queue(add, &queue.name), remove]));
        }
        if queue.cohort.is_some() || !self.view.sees(&[DataSource::ResourceFlavors]) {
            return None;
        }
        quota::forecast(&self.view.cluster, &[], workload).err()?;
        let over: Vec<_> = self.quota.iter().filter(|it| it.asked > it.quota).collect();
        let first = over.first()?;
        let details =
            over.iter().map(|it| format!("{}, and the whole quota is {}", it.request(), it.quota));
        let stop = stop("It would not fit even if the queue were empty".into()).details(details);
        let shrink = Fix::new("Create the pod with smaller requests");
        Some(stop.fixes([shrink, self.raise(queue, first, first.asked)]))
    }

    fn queue_position(&self, queue: &ClusterQueue, workload: &Workload) -> String {
        let view = self.view;
        let mut all = view.all_workloads();
        all.extend(self.is_draft.then_some(workload));
        let pending = quota::pending_workloads(&view.cluster, queue, &all);
        let place =
            pending.iter().position(|it| it.uid == workload.uid).map_or(pending.len(), |it| it + 1);
        let among = if view.sees(&[DataSource::OtherWorkloads, DataSource::OtherLocalQueues]) {
            "in line"
        } else {
            "in line from this namespace"
        };
        let (all, priority) = (pending.len(), workload.priority.value);
        let place = format!("Number {place} of {all} {among}, at priority {priority}");
        if self.is_draft {
            place
        } else {
            format!("{place}, after {}", age(workload.created, view.now))
        }
    }

    fn shortage(&self, queue: &ClusterQueue, short: &QuotaRequest) -> String {
        let QuotaRequest { flavor, resource, .. } = short;
        let share =
            |it: &Workload| it.admission.as_ref()?.usage.get(flavor)?.get(resource).copied();
        let holders = quota::holders(queue, &self.view.all_workloads());
        let mut shares: Vec<_> =
            holders.into_iter().filter_map(|it| Some((share(it)?, it))).collect();
        shares.sort_by_key(|(amount, _)| Reverse(*amount));
        let by =
            some(shares.iter().map(|(amount, it)| format!("{amount} by {}", it.description())));
        if by.is_empty() { short.describe() } else { format!("{}: {by}", short.describe()) }
    }

    fn raise(&self, queue: &ClusterQueue, short: &QuotaRequest, to: Quantity) -> Fix {
        let advice = format!("Raise the quota for {} in flavor {}", short.resource, short.flavor);
        self.view.edit_queue(advice, &queue.name).writing(format!("nominalQuota: {to}"))
    }
}
