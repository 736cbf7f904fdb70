# Prometheus alerting rules. For the Prometheus Operator, this is a PrometheusRule's spec.
groups:
- name: tollgate
  rules:
  - alert: TollgateHasNoLeader
    expr: absent(tollgate_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of Tollgate is acting, so queued pods and checked jobs wait, and no pod is preempted.
  # The second half needs Kueue's metrics, and covers the time when Tollgate has none.
  - alert: TollgateCheckIsUnanswered
    expr: >-
      max(tollgate_check_wait_seconds) > 120
      or (sum(kueue_reserving_active_workloads) > sum(kueue_admitted_active_workloads)
      and on () absent(tollgate_leader == 1))
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: Jobs hold quota, and cannot start until Tollgate answers their image check.
  - alert: TollgateWatchIsStale
    expr: tollgate_watch_age_seconds > 180
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: Tollgate has lost sight of {{ $labels.kind }} objects. Its log has the cause.
  - alert: TollgateKeepsFailing
    expr: sum by (source) (increase(tollgate_errors_total[5m])) > 5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Tollgate keeps logging {{ $labels.source }} errors.
  - alert: TollgateQueueIsBypassed
    expr: sum by (reason) (tollgate_bypassing_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Pods use, or could use, quota that they do not hold ({{ $labels.reason }}).
  - alert: TollgatePodsAreNotPlaced
    expr: sum(tollgate_pods{reason="NotPlaced"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Admitted pods hold quota and have no node.
  - alert: TollgateEvictionIsBlocked
    expr: sum(tollgate_pods{reason="EvictionBlocked"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Pods that must give up their quota cannot be evicted.
  - alert: TollgateCannotJudgeImages
    expr: >-
      sum(increase(tollgate_verdicts_total{verdict="Unknown"}[30m]))
      > 0.5 * sum(increase(tollgate_verdicts_total[30m]))
    for: 30m
    labels: {severity: info}
    annotations:
      summary: Most pods are released without a verdict on their images.
