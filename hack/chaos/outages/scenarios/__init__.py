"""Every scenario, in the order of play."""

from ..rounds import Round
from ..stage import KUEUE, SCHEDULER, TOLLGATE
from . import busy_registry, node_data, placement, quota, readiness, restarts

SHORT_TIMEOUT = [f"--placement-timeout={placement.TIMEOUT_SECONDS}s"]

ROUNDS = [
    Round(
        [
            placement.cordon,
            placement.empty_pool,
            placement.unplaceable,
            placement.fragmentation,
            quota.drained_queue,
            quota.refused_release,
        ],
        SHORT_TIMEOUT,
    ),
    Round(
        [
            placement.scheduler_stopped,
            placement.scheduler_stopped_volumes,
            placement.scheduler_stopped_uncordon,
            placement.scheduler_stopped_uncordon_volumes,
        ],
        SHORT_TIMEOUT,
        stops=SCHEDULER,
    ),
    Round(
        [
            busy_registry.slow_registry,
            busy_registry.throttled,
            busy_registry.throttled_retry_after,
            node_data.features_withdrawn,
            node_data.node_replaced,
            node_data.features_late,
        ]
    ),
    Round(
        [
            restarts.restart_flavors_blip,
            restarts.restart_flavors_down,
            restarts.restart_flavors_slow,
            restarts.restart_classes_blip,
            restarts.restart_classes_down,
            restarts.restart_classes_slow,
            restarts.restart_artifact_down,
            node_data.restart_without_features,
            node_data.restart_without_nodes,
        ],
        stops=TOLLGATE,
    ),
    Round([node_data.grace_ends], [f"--node-data-grace={node_data.SHORT_GRACE_SECONDS}s"]),
    Round([readiness.cordon_past_ready], waits_for_pods_ready=True),
    Round([readiness.kueue_stopped], stops=KUEUE, waits_for_pods_ready=True),
    Round([readiness.tollgate_stopped], stops=TOLLGATE, waits_for_pods_ready=True),
]
