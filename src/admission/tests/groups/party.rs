//! A group's objects, and the effect of each plan on them.

use super::*;

pub struct PodGroup {
    pub cluster: Cluster,
    pub members: Vec<Member>,
    pub workload: Option<Workload>,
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

impl PodGroup {
    pub fn of(members: impl IntoIterator<Item = Member>) -> Self {
        let members = members.into_iter().collect();
        Self { cluster: two_tiers(), members, workload: None, timeout: None, clock: 0 }.settled()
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
            timeout: self.timeout.clone(),
            ..ReconcileInput::default()
        }
    }

    pub fn plan(&self) -> Plan {
        let rules =
            EvictionSettings { free_quota: FreeQuota::OnStop, ..EvictionSettings::default() };
        plan(assess(&self.input(), ClusterSnapshot::of(&self.cluster), &rules, at(60)), at(60))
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
            self.change(&pod.id.name, |pod| take(pod, step));
        }
        let Some(WorkloadChange { action, revocations, .. }) = plan.change else { return };
        for pod in revocations {
            let label = pod.revocation_of(self.workload());
            self.change(&pod.id.name, |pod| pod.revocation = label.or(pod.revocation.take()));
        }
        let (old, uid) = (self.workload.take(), format!("w{}", self.clock));
        let new = match (action, old) {
            (WorkloadAction::Create(wanted, Some(group_members)), None) => Workload {
                pod: None,
                pod_sets: wanted.pod_sets,
                priority: wanted.priority,
                group: Some(Arc::new(group_members)),
                ..workload(&uid, "")
            },
            (WorkloadAction::Delete(_), Some(_)) => return,
            (WorkloadAction::SetMembers(group_members, _), Some(it)) => {
                Workload { group: Some(Arc::new(group_members)), ..it }
            }
            (WorkloadAction::Resteer(pod_sets), Some(it)) => Workload { pod_sets, ..it },
            (WorkloadAction::Requeue, Some(it)) => {
                Workload { admission: None, ..it }.with("Admitted", false, "")
            }
            (WorkloadAction::Park(parking), Some(it)) => {
                let it = Workload { parking: Some(parking), active: false, ..it };
                it.with("Evicted", true, "Deactivated")
            }
            (WorkloadAction::Resume(pod_sets), Some(it)) => {
                Workload { pod_sets, parking: None, active: true, ..it }
            }
            (WorkloadAction::Reinstate, Some(it)) => it.with("Evicted", false, ""),
            (WorkloadAction::SetCondition(new), Some(it)) => {
                it.with(&new.kind, new.holds(), &new.reason)
            }
            (WorkloadAction::Reclaim(counts), Some(mut it)) => {
                it.pod_sets.iter_mut().zip(counts).for_each(|(set, count)| set.reclaimed = count);
                it
            }
            other => panic!("impossible: {other:?}"),
        };
        self.store(new);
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

    pub fn evict(&mut self) {
        self.store(self.workload().clone().with("Evicted", true, "Preempted"));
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
            (Phase::Live, None, why) => {
                why.as_ref().map_or("silent".into(), |it| it.reason.clone())
            }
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

fn take(pod: &mut Pod, step: PodStep) {
    match step {
        PodStep::Wait(_) | PodStep::Act(PodAction::Announce(_)) => {}
        PodStep::Notify(notice) if notice.is_for_admitted_pod() => {
            (pod.admitted_notice, pod.waiting) = (Some(notice), None)
        }
        PodStep::Notify(notice) => (pod.waiting, pod.admitted_notice) = (Some(notice), None),
        PodStep::Flag(found) => {
            pod.bypass = found.map(|it| Bypass { reason: it.reason, since: at(60) })
        }
        PodStep::Act(PodAction::CarryOver(counts)) => pod.carried_over = counts,
        PodStep::Act(PodAction::Evict(_)) => pod.deletion_due = Some(at(90)),
        PodStep::Act(PodAction::Release(workload, release)) => {
            (pod.released_by, pod.released_towards) = (Some(workload.uid.clone()), release.flavors);
            pod.template.tolerations.extend(release.tolerations);
            pod.node = Some("s".into());
        }
        other => panic!("not for a member: {other:?}"),
    }
}
