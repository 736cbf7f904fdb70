//! A Workload that has no quota: what it asks, and who has that.

use std::cmp::Reverse;

use super::{Borrowing, Explainer, QuotaRequest, Stage, Stop, cause};
use crate::{
    diagnosis::{DataSource, Fix, by_queue::QueueWorkloads, words::some},
    model::{
        Amounts, ClusterQueue, PreemptionPolicy, Quantity, Workload, add_to, condition, eviction,
    },
    quota::{self, Balances, Forecaster, Holding},
};

impl QuotaRequest {
    fn request(&self) -> String {
        format!("Flavor {}: it asks for {} {}", self.flavor, self.asked, self.resource)
    }

    pub(super) fn is_short(&self) -> bool {
        let available = self.cohort.as_ref().and_then(|it| it.available);
        self.asked > available.unwrap_or(self.quota - self.used)
    }

    fn most(&self) -> Quantity {
        self.cohort.as_ref().and_then(|it| it.most).unwrap_or(self.quota)
    }

    pub(super) fn describe(&self) -> String {
        let (Self { used, quota, .. }, request) = (self, self.request());
        let own = match &self.cohort {
            _ if used <= quota => format!("{used} of {quota} in use"),
            Some(it) if *used <= self.most() || it.most.is_none() => {
                format!("{used} in use ({quota} of the queue's own, {} borrowed)", it.borrowed)
            }
            _ => format!("{used} still in use since the quota fell to {quota}"),
        };
        match &self.cohort {
            Some(Borrowing { name, available: Some(available), .. }) => {
                format!("{request}, with {own} and {available} free for it in cohort {name}")
            }
            _ => format!("{request}, with {own}"),
        }
    }
}

impl Explainer<'_> {
    pub(super) fn waits_for_quota(&self, summary: String) -> Box<Stop> {
        let headline = if self.is_draft { "would wait for quota" } else { "is waiting for quota" };
        Stop::at(Stage::Quota, cause::WAITING_FOR_QUOTA, headline, summary)
    }

    /// `predicted` is why a forecast would leave it pending.
    pub(super) fn short_of_quota(
        &mut self,
        queue: Option<&ClusterQueue>,
        workload: &Workload,
        predicted: Option<String>,
    ) -> Box<Stop> {
        self.in_line = Some(workload.uid.clone());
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
        let balances = self.view.balances(queue);
        self.quota = self.uses(queue, workload, &balances);
        let gaps = self.gaps(queue);
        if let Some(stop) = self.beyond_quota(queue, workload, &balances, reported.as_deref()) {
            self.in_line = None;
            return stop.details(gaps);
        }
        let short: Vec<_> = self.quota.iter().filter(|it| it.is_short()).collect();
        let open = short.iter().find(|it| it.most() > Quantity::ZERO).or(short.first());
        let raise = open.map(|it| self.raise(queue, it, it.used + it.asked));
        let outrank =
            (queue.preemption != PreemptionPolicy::Never && !short.is_empty()).then(|| {
                Fix::new("Create it with a higher priority than those, so that it preempts them")
                    .writing("priorityClassName: CLASS")
            });
        let figures_tell = !short.is_empty() && gaps.is_empty();
        let why = reported.or(predicted.map(|it| format!("The admitter would say: {it}")));
        self.waits_for_quota(self.queue_position(queue, workload))
            .details(short.iter().map(|it| self.shortage(queue, it)))
            .details(self.drains(queue, &balances))
            .details(self.order_of_service(queue, &balances))
            .details(why.filter(|_| !figures_tell || self.involves_preemption(workload)))
            .details(gaps)
            .fixes(raise.into_iter().chain(outrank))
    }

    /// What an answer about the queue's quota cannot take into account.
    pub(super) fn gaps(&self, queue: &ClusterQueue) -> Vec<String> {
        let view = self.view;
        let has_topology = view.flavors_of(Some(queue)).iter().any(|it| it.is_topology_aware());
        let unseen = [
            (view.lacks_configuration(), "Kueue's configuration"),
            (!view.sees_cohort_of(queue), "the quota of the queue's cohort"),
            (
                has_topology && !view.sees(&[DataSource::Topologies, DataSource::Nodes]),
                "the room in its topology",
            ),
        ];
        let unseen = unseen.into_iter().filter(|it| it.0);
        let unseen = unseen.map(|it| format!("Left out, as it cannot be read: {}", it.1));
        let settings = view.left_out(&view.cluster.queues_sharing_with(queue));
        unseen.chain(settings.into_iter().map(|it| format!("Left out: {it}"))).collect()
    }

    /// Of the flavors that it asks for, those that are being drained.
    pub(super) fn drains(&self, queue: &ClusterQueue, balances: &Balances) -> Vec<String> {
        let mut flavors = Vec::from_iter(self.quota.iter().map(|it| &it.flavor));
        flavors.dedup();
        let describe = |flavor: &String| {
            let drain = self.view.drain(balances, queue, flavor)?;
            Some(format!("Flavor {flavor} is being drained: {}", drain.description()))
        };
        flavors.into_iter().filter_map(describe).collect()
    }

    /// Whether it has preempted others or has been preempted, which the figures do not show.
    fn involves_preemption(&self, workload: &Workload) -> bool {
        let is_its_victim =
            |other: &&Workload| other.holds_quota() && other.preemptor_uid() == Some(&workload.uid);
        quota::is_waiting_for_preempted(workload)
            || workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED)
            || (!self.is_draft && self.view.all_workloads().iter().any(is_its_victim))
    }

    /// What the Workload asks of each flavor that it may get.
    pub(super) fn uses(
        &self,
        queue: &ClusterQueue,
        workload: &Workload,
        balances: &Balances,
    ) -> Vec<QuotaRequest> {
        let (view, mut uses) = (self.view, Vec::new());
        for quota in queue.quotas() {
            let (flavor, mut asked) = (view.cluster.flavors.get(&quota.flavor), Amounts::new());
            for set in &workload.pod_sets {
                if flavor.is_none_or(|it| it.mismatch(&set.template).is_none()) {
                    let demand =
                        view.rules().demand(&view.cluster, queue, &workload.namespace, set);
                    add_to(&mut asked, &demand.unwrap_or_default());
                }
            }
            for (resource, &nominal) in &quota.nominal {
                let Some(&asked) = asked.get(resource) else { continue };
                let balance =
                    balances.balance(Holding::Queue(&queue.name), &quota.flavor, resource);
                let is_known = view.sees_cohort_of(queue);
                let cohort = queue.cohort.clone().map(|name| Borrowing {
                    name,
                    borrowed: (balance.used - nominal).max(Quantity::ZERO),
                    available: is_known.then_some(balance.available),
                    most: is_known.then_some(balance.potential),
                });
                let (flavor, resource, used) =
                    (quota.flavor.clone(), resource.clone(), balance.used);
                uses.push(QuotaRequest { flavor, resource, asked, used, quota: nominal, cohort });
            }
        }
        uses
    }

    /// For a Workload that would not fit an empty queue. `reported` is the admitter's refusal.
    fn beyond_quota(
        &self,
        queue: &ClusterQueue,
        workload: &Workload,
        balances: &Balances,
        reported: Option<&str>,
    ) -> Option<Box<Stop>> {
        let (view, headline) = (self.view, "asks for more than its queue has");
        let stop = |summary| Stop::at(Stage::Quota, cause::EXCEEDS_QUOTA, headline, summary);
        let demand = |set| view.rules().demand(&view.cluster, queue, &workload.namespace, set);
        let demand = workload.pod_sets.iter().flat_map(demand).flatten();
        if let Some(resource) = demand.map(|it| it.0).find(|it| !queue.covers(it)) {
            // Kueue may be set to exclude it. Only a refusal that names it shows otherwise.
            if view.lacks_configuration() && !reported.is_some_and(|it| it.contains(&resource)) {
                return None;
            }
            let add = format!(
                "Add {resource} to the queue's coveredResources, with a quota in each flavor"
            );
            let remove = Fix::new(format!("Create the pod without its request for {resource}"));
            let stop = stop(format!("ClusterQueue {} has no quota for {resource}", queue.name));
            return Some(stop.fixes([view.edit_queue(add, &queue.name), remove]));
        }
        if !view.sees_cohort_of(queue) || !view.sees(&[DataSource::ResourceFlavors]) {
            return None;
        }
        let over: Vec<_> = self.quota.iter().filter(|it| it.asked > it.most()).collect();
        let first = over.first()?;
        Forecaster::new(view.rules(), &view.cluster, &[]).submit(&[], workload).err()?;
        let is_closed = |it: &QuotaRequest| {
            view.drain(balances, queue, &it.flavor).is_some_and(|drain| drain.no_quota)
        };
        if self.quota.iter().all(is_closed) {
            let stop = stop("No flavor that it may use has any quota".into());
            return Some(stop.details(self.drains(queue, balances)).fix(self.raise(
                queue,
                first,
                first.asked,
            )));
        }
        let limit = |it: &&QuotaRequest| match &it.cohort {
            Some(cohort) => format!(
                "{}, and the most that the queue can get in cohort {} is {}",
                it.request(),
                cohort.name,
                it.most()
            ),
            None => format!("{}, and the whole quota is {}", it.request(), it.quota),
        };
        let stop = stop("It would not fit even if the queue were empty".into())
            .details(over.iter().map(limit))
            .details(self.drains(queue, balances));
        let shrink = Fix::new("Create the pod with smaller requests");
        Some(stop.fixes([shrink, self.raise(queue, first, first.asked)]))
    }

    fn shortage(&self, queue: &ClusterQueue, short: &QuotaRequest) -> String {
        let QuotaRequest { flavor, resource, .. } = short;
        let share =
            |it: &Workload| it.admission.as_ref()?.usage.get(flavor)?.get(resource).copied();
        let QueueWorkloads { holders, holders_in_words, .. } = &mut *self.view.workloads_of(queue);
        let by = holders_in_words.entry((flavor.clone(), resource.clone())).or_insert_with(|| {
            let mut shares = Vec::from_iter(holders.iter().filter_map(|it| Some((share(it)?, it))));
            shares.sort_by_key(|(amount, _)| Reverse(*amount));
            some(shares.iter().map(|(amount, it)| format!("{amount} by {}", it.description())))
        });
        if by.is_empty() { short.describe() } else { format!("{}: {by}", short.describe()) }
    }

    fn raise(&self, queue: &ClusterQueue, short: &QuotaRequest, to: Quantity) -> Fix {
        let advice = format!("Raise the quota for {} in flavor {}", short.resource, short.flavor);
        self.view.edit_queue(advice, &queue.name).writing(format!("nominalQuota: {to}"))
    }
}
