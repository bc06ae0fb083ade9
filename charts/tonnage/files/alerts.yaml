# Prometheus rules. docs/tasks/troubleshoot.md has an entry for each.
groups:
- name: tonnage
  rules:
  - alert: TonnageNoWriter
    expr: absent(tonnage_ledger_writer == 1)
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No accounting replica is serving, so no device pod can be scheduled.
  - alert: TonnageNoScheduler
    expr: absent(tonnage_replica_lag_seconds)
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No scheduler replica is being scraped.
  - alert: TonnageServiceDown
    expr: max by (job) (up{job=~"tonnage-(admission|refit|topology)"}) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.job }} answers.
  - alert: TonnageViewDown
    expr: max(up{job="tonnage-view"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No replica of the view answers, so tenants' commands fail and no namespace can finish being deleted.
  - alert: TonnageUsageNotRecorded
    expr: min(tonnage_usage_age_seconds) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No card-hours have been stored for {{ $value | humanizeDuration }}.
  - alert: TonnageWriterFlapping
    expr: sum(increase(tonnage_ledger_takeovers_total[15m])) > 5
    labels: {severity: warning}
    annotations:
      summary: The ledger's writer keeps starting again.
  - alert: TonnageLedgerDrift
    expr: tonnage_ledger_drift > 0
    labels: {severity: critical}
    annotations:
      summary: The last recount found {{ $value }} pods that the ledger had missed.
  - alert: TonnageLimitExceeded
    expr: tonnage_limits_exceeded > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Pods hold more than {{ $value }} {{ $labels.kind }} limits allow.
  - alert: TonnageClaimsUnsettled
    expr: tonnage_claims_unsettled > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The outcome of {{ $value }} Bindings or moves cannot be found out.
  - alert: TonnageClaimsWithheld
    expr: tonnage_claims_withheld > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The cards of {{ $value }} running pods are unknown, so room is being withheld.
  - alert: TonnageCardsFailed
    expr: tonnage_cards_failed > 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: The device plugins report {{ $value }} cards as unhealthy.
  - alert: TonnagePodsOnFailedCards
    expr: tonnage_pods_affected > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: A card has failed under {{ $value }} running pods, or under their gangs.
  - alert: TonnageReplicaLagging
    expr: tonnage_replica_lag_seconds > 10
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: The scheduler at {{ $labels.instance }} is not following the ledger.
  - alert: TonnageNodesStuck
    expr: max(tonnage_nodes_stuck) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The device plugins of {{ $value }} nodes are not taking their pods.
  - alert: TonnagePodsWaitingLong
    expr: max by (namespace) (tonnage_namespace_oldest_wait_seconds) > 6 * 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A pod in {{ $labels.namespace }} has waited for more than six hours.
  - alert: TonnageQueueNotReady
    expr: max by (queue) (tonnage_queue_problems) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The queue {{ $labels.queue }} is not as its spec says.
  - alert: TonnageQueueBelowGuarantee
    # Only siblings count as borrowers, because a parent's amounts include what its own children borrow.
    expr: >-
      max by (queue, parent, model)
      (tonnage_queue_guarantee_cards - tonnage_queue_use_cards > 0 and tonnage_queue_waiting_cards > 0)
      and on (parent, model) tonnage_queue_borrowed_cards > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: >-
        The queue {{ $labels.queue }} has work waiting and lacks {{ $value | humanize }} of its guaranteed cards
        ({{ $labels.model }}), while others borrow.
  - alert: TonnageBindsFailing
    expr: >-
      sum(rate(tonnage_bind_duration_seconds_count{outcome="failed"}[10m]))
      / sum(rate(tonnage_bind_duration_seconds_count[10m])) > 0.25
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: More than a quarter of binds fail.
  - alert: TonnageFilterSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(tonnage_filter_duration_seconds_bucket[10m]))) > 0.5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: One filter in a hundred takes over half a second, and every other pod waits for it.
  - alert: TonnageRateLimited
    expr: >-
      histogram_quantile(0.9,
      sum by (job, le) (rate(tonnage_rate_limiter_wait_seconds_bucket{priority="urgent"}[10m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Urgent requests of {{ $labels.job }} wait for its own limit on Kubernetes requests.
  - alert: TonnageTopologyFailing
    expr: >-
      sum(increase(tonnage_topology_passes_total{outcome="failed"}[30m])) > 0
      unless sum(increase(tonnage_topology_passes_total{outcome="ok"}[30m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Every topology pass fails, so node labels are going stale.
