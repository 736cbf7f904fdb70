# For `promtool test rules`: each alert fires on its fault, and none on a healthy pair of replicas.
rule_files: [../../config/monitoring/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'tollgate_leader{pod="a"}', values: 1x60}
  - {series: 'tollgate_leader{pod="b"}', values: 0x60}
  - {series: 'tollgate_watch_age_seconds{kind="Pod"}', values: 60x60}
  - {series: 'tollgate_errors_total{source="pod"}', values: 0x20 30x40}
  - {series: 'tollgate_pods{state="waiting",reason="Pending"}', values: 500x60}
  - {series: 'tollgate_verdicts_total{verdict="Compatible"}', values: 0+9x60}
  - {series: 'tollgate_verdicts_total{verdict="Unknown"}', values: 0+1x60}
  - {series: tollgate_check_wait_seconds, values: 10x60}
  - {series: kueue_reserving_active_workloads, values: 9x60}
  - {series: kueue_admitted_active_workloads, values: 5x60}
  promql_expr_test:
  - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
    eval_time: 1h
    exp_samples: []
- interval: 1m
  input_series:
  - {series: 'tollgate_leader{pod="a"}', values: 0x60}
  - {series: 'tollgate_watch_age_seconds{kind="Pod"}', values: 0+60x60}
  - {series: 'tollgate_errors_total{source="pod"}', values: 0+4x60}
  - {series: 'tollgate_bypassing_pods{reason="NodeName"}', values: 1x60}
  - {series: 'tollgate_pods{state="released",reason="NotPlaced"}', values: 1x60}
  - {series: 'tollgate_pods{state="held",reason="EvictionBlocked"}', values: 1x60}
  - {series: 'tollgate_verdicts_total{verdict="Compatible"}', values: 0+1x60}
  - {series: 'tollgate_verdicts_total{verdict="Unknown"}', values: 0+9x60}
  - {series: kueue_reserving_active_workloads, values: 9x60}
  - {series: kueue_admitted_active_workloads, values: 5x60}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 1h
    exp_samples:
    - {labels: '{alertname="TollgateCannotJudgeImages"}', value: 1}
    - {labels: '{alertname="TollgateCheckIsUnanswered"}', value: 1}
    - {labels: '{alertname="TollgateEvictionIsBlocked"}', value: 1}
    - {labels: '{alertname="TollgateHasNoLeader"}', value: 1}
    - {labels: '{alertname="TollgateKeepsFailing"}', value: 1}
    - {labels: '{alertname="TollgatePodsAreNotPlaced"}', value: 1}
    - {labels: '{alertname="TollgateQueueIsBypassed"}', value: 1}
    - {labels: '{alertname="TollgateWatchIsStale"}', value: 1}
- interval: 1m
  input_series:
  - {series: tollgate_leader, values: 1x60}
  - {series: tollgate_check_wait_seconds, values: 0+60x60}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 1h
    exp_samples:
    - {labels: '{alertname="TollgateCheckIsUnanswered"}', value: 1}
