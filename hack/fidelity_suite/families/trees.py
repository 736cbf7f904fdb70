"""Cohort objects on up to three levels, with quota and limits of their own."""

from ..queues import cluster_queue, cohort_tree
from ..scenario import Scenario


class Trees(Scenario):
    fewest_cohorts = 2

    def set_up(self) -> None:
        dice = self.dice
        self.groups = self.resource_groups()
        self.cohorts = cohort_tree(dice, self.groups, dice.randint(self.fewest_cohorts, 4))
        self.queues = [cluster_queue(dice, self.groups) for _ in range(dice.randint(3, 5))]
        names = sorted({"all", *self.cohorts})
        for queue in (it for it in self.queues if "cohortName" in it):
            queue["cohortName"] = dice.choice(names)
        if dice.random() < 0.05:
            self.cohorts |= {"loop": {"parentName": "back"}, "back": {"parentName": "loop"}}
            self.queues[-1]["cohortName"] = "loop"

    def active_queues(self) -> list[str]:
        return super().active_queues()[: -1 if "loop" in self.cohorts else None]
