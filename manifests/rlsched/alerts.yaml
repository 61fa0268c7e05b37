# Prometheus rules. The chart puts the name of its Service in place of $job.
groups:
  - name: rlsched
    rules:
      - alert: RlschedHasNoActiveReplica
        expr: absent(rlsched_active{job="$job"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of rlsched is active, so pods that opted in are not placed. Look at the events and logs of its pods.
      - alert: RlschedCacheIsStale
        expr: rlsched_ready{job="$job"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica hears nothing from the API server. Its /readyz names the kinds of object.
      - alert: RlschedModelFails
        expr: rlsched_model_loaded{job="$job"} == 0 or increase(rlsched_model_fallbacks_total{job="$job"}[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods are placed as if CPUs were shared fairly. The extender's log says why the model fails.
      - alert: RlschedBindsFail
        expr: >-
          sum(rate(rlsched_binds_total{job="$job", result="error"}[10m]))
          / sum(rate(rlsched_binds_total{job="$job"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of binds fail. The pods' FailedScheduling events say why.
      - alert: RlschedFilterIsSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(rlsched_request_duration_seconds_bucket{job="$job", route="filter"}[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Filter calls take over a second, and each holds up the pods behind it.
      - alert: RlschedGangIsIncomplete
        expr: max(rlsched_incomplete_gangs{job="$job"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A gang is only partly on nodes, and takes room while it cannot run. See GangIncomplete events.
      - alert: RlschedPodCrawls
        expr: max(rlsched_closed_nodes{job="$job"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A pod has long run below its floor. Its BelowFloor event, or `rlsched status -A`, names the cause.
      - alert: RlschedPodWaitsLong
        expr: max(rlsched_longest_wait_seconds{job="$job"}) > 6 * 3600
        labels: {severity: info}
        annotations:
          summary: A pod has waited for six hours. Its PodScheduled condition says why.
      - alert: RlschedPredictsPoorly
        expr: >-
          max(increase(rlsched_prediction_error_sum{job="$job"}[6h])
          / (increase(rlsched_prediction_error_count{job="$job"}[6h]) > 20)) > 0.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Jobs' speeds are far from those predicted. `rlsched train --adopt` learns from what was observed.
