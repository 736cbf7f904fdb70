//! What the members of a group must agree on.

use std::fmt::Display;

use crate::{
    admission::reason,
    model::{Notice, Pod},
};

/// Each member takes space in an annotation and an owner reference of the Workload.
pub const MOST_MEMBERS: usize = 1000;
const TOTAL: &str = "kueue.x-k8s.io/pod-group-total-count";
const MOST_CHARACTERS_QUOTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupSpec<'a> {
    pub queue: &'a str,
    pub total: usize,
}

impl<'a> GroupSpec<'a> {
    pub fn of(pod: &'a Pod) -> Result<Self, Notice> {
        let name = &pod.id.name;
        let Some(text) = pod.group.as_ref().and_then(|it| it.total.as_ref()) else {
            return Err(invalid(format!("Pod {name} lacks the annotation {TOTAL}")));
        };
        match text.trim().parse() {
            Ok(total @ 1..=MOST_MEMBERS) => {
                Ok(Self { queue: pod.queue.as_deref().unwrap_or_default(), total })
            }
            _ => Err(invalid(format!(
                "Pod {name} gives {:?} as {TOTAL}, which must be a whole number from 1 to {MOST_MEMBERS}",
                String::from_iter(text.chars().take(MOST_CHARACTERS_QUOTED)),
            ))),
        }
    }

    /// The spec of `first`, if all of `pods` agree with it.
    pub fn agreed<'p>(
        first: &'a Pod,
        mut pods: impl Iterator<Item = &'p Pod>,
    ) -> Result<Self, Notice> {
        let (spec, source) = (Self::of(first)?, format!("pod {}", first.id.name));
        pods.try_for_each(|it| spec.accepted_by(it, &source)).map(|()| spec)
    }

    /// Checks that the pod agrees with this spec. `source` names the spec's origin in messages.
    pub fn accepted_by(&self, pod: &Pod, source: &str) -> Result<(), Notice> {
        let (own, name) = (GroupSpec::of(pod)?, &pod.id.name);
        let disagreement = |what: &str, theirs: &dyn Display, own: &dyn Display| {
            Err(invalid(format!(
                "The group disagrees on {what}: {source} has {theirs}, and pod {name} has {own}"
            )))
        };
        if own.total != self.total {
            disagreement(TOTAL, &self.total, &own.total)
        } else if own.queue != self.queue {
            disagreement("its queue", &self.queue, &own.queue)
        } else {
            Ok(())
        }
    }

    pub fn surplus(&self, group: &str) -> Notice {
        let message = format!(
            "Group {group} has no free place. Its total count of {} includes members that have succeeded. This pod waits to replace a member that fails, or can be deleted",
            self.total
        );
        Notice::new(reason::SURPLUS_MEMBER, message)
    }
}

pub fn invalid(message: String) -> Notice {
    Notice::new(reason::INVALID_GROUP, message)
}
