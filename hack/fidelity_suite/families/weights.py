"""Fair sharing in flat cohorts and in trees, with each list of strategies that Kueue accepts."""

from sandbox.kubectl import Object

from .trees import Trees

FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
STRATEGIES = [[FINAL, INITIAL], [FINAL, INITIAL], [FINAL], [INITIAL]]


class Weights(Trees):
    fewest_cohorts = 1

    @staticmethod
    def configuration(seed: int) -> Object:
        return {"fairSharing": {"preemptionStrategies": STRATEGIES[seed % len(STRATEGIES)]}}

    def set_up(self) -> None:
        super().set_up()
        for spec in [*self.queues, *self.cohorts.values()]:
            if self.dice.random() < 0.7:
                spec["fairSharing"] = {"weight": self.dice.choice([0, "500m", "0.75", 1, 2, 2, 3])}
