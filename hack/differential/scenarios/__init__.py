"""Every scenario, under the settings of Kueue that it needs.

A scenario states what Kueue's pod integration does. Tollgate must do the same, except where a
checkpoint declares a difference.
"""

from ..rounds import Round, scenarios_in
from . import (
    admission_checks,
    concurrent_admission,
    dead_nodes,
    edits,
    fast_admission,
    flavors,
    group_ends,
    groups,
    lone,
    multikueue,
    prebuilt,
    priorities,
    settings,
    time_limits,
    timeouts,
    topology,
)

NEED_A_WORKER = scenarios_in(multikueue).keys()

ROUNDS = [
    # Kueue's defaults, but for a gate that acts only on pods that ask. The slowest go first.
    Round(
        {"featureGates": {"FailureRecoveryPolicy": True}},
        scenarios_in(
            dead_nodes,
            multikueue,
            edits,
            topology,
            admission_checks,
            group_ends,
            groups,
            fast_admission,
            priorities,
            prebuilt,
            flavors,
            lone,
        ),
    ),
    # Time limits need no setting, but a round that is quiet enough for a pod to start in time.
    Round(settings.SETTINGS, scenarios_in(time_limits, concurrent_admission, settings)),
    Round(timeouts.SETTINGS, scenarios_in(timeouts)),
]
