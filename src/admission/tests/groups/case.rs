//! A group's objects, and the effect of each plan on them.

use super::{super::effects::apply_step, *};
use crate::model::Origin;

pub struct GroupCase {
    pub cluster: Cluster,
    pub members: Vec<Member>,
    pub workload: Option<Workload>,
    /// One that the group has yet to adopt.
    pub prebuilt: Option<Workload>,
    pub timeout: Option<Timeout>,
    /// Counts the writes to Workloads.
    clock: u64,
}

pub fn member(name: &str, total: usize) -> Member {
    let mut pod = pod("cpu=1");
    (pod.id.name, pod.id.uid) = (name.into(), format!("{name}-uid"));
    pod.group = Some(Membership { name: "g".into(), total: Some(total.to_string()) });
    let images = Some(vec![Image::built_for("amd64 arm64")]);
    Member { pod: Arc::new(pod), images, ..Member::default() }
}

impl Member {
    pub fn with(mut self, change: impl FnOnce(&mut Pod)) -> Self {
        change(Arc::make_mut(&mut self.pod));
        self
    }

    pub fn built_for(self, architectures: &str) -> Self {
        Self { images: Some(vec![Image::built_for(architectures)]), ..self }
    }
}

impl GroupCase {
    pub fn of(members: impl IntoIterator<Item = Member>) -> Self {
        let members = members.into_iter().collect();
        Self {
            cluster: two_tiers(),
            members,
            workload: None,
            prebuilt: None,
            timeout: None,
            clock: 0,
        }
        .settled()
    }

    /// Members `a` and `b`, whose admission has not been acted on yet.
    pub fn just_admitted() -> Self {
        let mut pair = Self::of([member("a", 2), member("b", 2)]);
        pair.admit();
        pair
    }

    /// Members `a`, `b` and `c`, released towards the spot flavor.
    pub fn running() -> Self {
        Self::of(["a", "b", "c"].map(|it| member(it, 3))).admitted()
    }

    pub fn input(&self) -> ReconcileInput {
        ReconcileInput {
            group: Some(GroupId { namespace: "ns".into(), name: "g".into() }),
            members: self.members.clone(),
            workloads: Vec::from_iter(self.workload.clone().map(Arc::new)),
            prebuilt: self.prebuilt.clone().map(Arc::new),
            timeout: self.timeout.clone(),
            ..ReconcileInput::default()
        }
    }

    pub fn plan(&self) -> Plan {
        let settings =
            EvictionSettings { free_quota: FreeQuota::OnStop, ..EvictionSettings::default() };
        plan(assess(&self.input(), ClusterSnapshot::of(&self.cluster), &settings, at(60)), at(60))
    }

    /// Follows plans until they change nothing more.
    pub fn settled(mut self) -> Self {
        for _ in 0..20 {
            let plan = self.plan();
            if !plan.has_writes() {
                return self;
            }
            self.follow(plan);
        }
        panic!("no end to {:?}", self.plan());
    }

    pub fn follow(&mut self, plan: Plan) {
        for (pod, step) in plan.pods {
            let node = matches!(step, PodStep::Act(PodAction::Release(..))).then(|| "s".into());
            self.change(&pod.id.name, |pod| {
                apply_step(pod, step);
                pod.node = node.or(pod.node.take());
            });
        }
        let Some(WorkloadChange { action, revocations, .. }) = plan.change else { return };
        for pod in revocations {
            let label = pod.revocation_of(self.workload());
            self.change(&pod.id.name, |pod| pod.revocation = label.or(pod.revocation.take()));
        }
        let new = match (action, self.workload.take()) {
            (Create(wanted, members), None) => {
                let new = wanted.into_workload(&self.members[0].pod.id, members);
                Some(Workload { uid: format!("w{}", self.clock), ..new })
            }
            (action, None) => self
                .prebuilt
                .take()
                .and_then(|it| Workload { origin: Origin::Prebuilt, ..it }.after(action)),
            (action, Some(old)) => old.after(action),
        };
        new.into_iter().for_each(|it| self.store(it));
    }

    pub fn store(&mut self, workload: Workload) {
        self.clock += 1;
        self.workload = Some(Workload { version: self.clock, ..workload });
    }

    pub fn admit(&mut self) {
        self.store(self.workload().clone().admitted_to("spot").with("Evicted", false, ""));
    }

    pub fn admitted(mut self) -> Self {
        self.admit();
        self.settled()
    }

    pub fn evict(&mut self, reason: &str) {
        self.store(self.workload().clone().with(EVICTED, true, reason));
    }

    pub fn change(&mut self, name: &str, change: impl FnOnce(&mut Pod)) {
        let member = self.members.iter_mut().find(|it| it.pod.id.name == name).unwrap();
        change(Arc::make_mut(&mut member.pod));
    }

    pub fn after(mut self, name: &str, phase: Phase) -> Self {
        self.change(name, |pod| pod.phase = phase);
        self.settled()
    }

    pub fn joined_by(mut self, member: Member) -> Self {
        self.members.push(member.with(|pod| pod.created = at(1)));
        self.settled()
    }

    pub fn without(mut self, name: &str) -> Self {
        self.members.retain(|it| it.pod.id.name != name);
        self.settled()
    }

    pub fn workload(&self) -> &Workload {
        self.workload.as_ref().unwrap()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.members.iter().map(|it| &*it.pod)
    }

    /// For each member: released, deleted, its phase, or why it waits.
    pub fn states(&self) -> String {
        let state = |pod: &Pod| match (pod.phase, &pod.released_by, &pod.waiting) {
            (Phase::Live, ..) if pod.deletion_due.is_some() => "deleted".into(),
            (Phase::Live, Some(_), _) => "released".into(),
            (Phase::Live, None, Some(why)) => why.reason.clone(),
            (Phase::Live, None, None) => "silent".into(),
            (phase, ..) => format!("{phase:?}"),
        };
        self.pods().map(state).collect::<Vec<_>>().join(" ")
    }

    pub fn last_message(&self) -> &str {
        &self.pods().last().unwrap().waiting.as_ref().unwrap().message
    }

    pub fn counts(&self) -> Vec<i32> {
        self.workload().pod_sets.iter().map(PodSet::remaining).collect()
    }
}
