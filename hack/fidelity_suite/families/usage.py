"""Admission fair sharing between LocalQueues: their weights, and the penalty for each entry.

Steps take no set time, so the half-life is too long for usage to decay in a run.
"""

from sandbox.kubectl import Object

from ..queues import cluster_queue
from ..scenario import Scenario

# No small multiples of these are equal. Kueue would break such a tie by the slightest decay.
WEIGHTS = ["1", "0.613", "1.741", "2.903", "0"]


class Usage(Scenario):
    @staticmethod
    def configuration(seed: int) -> Object:
        times = {"usageHalfLifeTime": "10000h", "usageSamplingInterval": "10000h"}
        return {"admissionFairSharing": times | {"resourceWeights": {"memory": 3}}}

    def set_up(self) -> None:
        dice = self.dice
        self.groups = self.resource_groups()
        scope = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
        self.queues = [cluster_queue(dice, self.groups) | scope for _ in range(dice.randint(1, 3))]
        self._local_queues = [
            {"clusterQueue": number, "fairSharing": {"weight": weight}}
            for number in range(len(self.queues))
            for weight in dice.sample(WEIGHTS, dice.randint(2, 3))
        ]

    def local_queues(self) -> list[Object]:
        return self._local_queues

    def history(self) -> Object:
        return super().history() | {"localQueues": self._local_queues}
