"""Two to four queues, most of them in one cohort, under Kueue's default configuration."""

from ..scenario import Scenario


class Flat(Scenario):
    count = 240
