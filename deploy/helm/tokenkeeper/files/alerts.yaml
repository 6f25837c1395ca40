# A plain Prometheus rule file, which the chart also wraps in a PrometheusRule.
# Every replica exports the same owners, so `max without (instance, pod)` leaves one alert for each.
groups:
  - name: tokenkeeper.owners
    rules:
      - alert: TokenkeeperCannotJoin
        expr: max without (instance, pod) (tokenkeeper_can_join) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A {{ $labels.kind }} of {{ $labels.cluster_namespace }}/{{ $labels.cluster }} would boot machines that cannot join.
          runbook_url: docs/runbook.md#tokenkeepercannotjoin

      # A token is renewed when a quarter of ttl is left. The rest is for the listing and the scrape.
      - alert: TokenkeeperTokenNearExpiry
        expr: |
          max without (instance, pod) (tokenkeeper_token_expiry_timestamp_seconds) - time()
            < ignoring (cluster_namespace, cluster, kind) group_left ()
          min without (instance, pod) (tokenkeeper_ttl_seconds) / 10
        labels: {severity: critical}
        annotations:
          summary: A token that a {{ $labels.kind }} of {{ $labels.cluster_namespace }}/{{ $labels.cluster }} needs was not renewed in time.
          runbook_url: docs/runbook.md#tokenkeepertokennearexpiry

      - alert: TokenkeeperOwnerBlocked
        expr: max without (instance, pod) (tokenkeeper_owners{state="Blocked"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} of {{ $labels.cluster_namespace }}/{{ $labels.cluster }} is blocked by {{ $labels.reason }}.
          runbook_url: docs/runbook.md#tokenkeeperownerblocked

      - alert: TokenkeeperOwnerUnknown
        expr: max without (instance, pod) (tokenkeeper_owners{state="Unknown", reason!~"OwnerDeleted|NotManaged"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} of {{ $labels.cluster_namespace }}/{{ $labels.cluster }} cannot be seen because of {{ $labels.reason }}.
          runbook_url: docs/runbook.md#tokenkeeperownerunknown

  - name: tokenkeeper.worker
    rules:
      - alert: TokenkeeperAbsent
        expr: absent(tokenkeeper_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No tokenkeeper worker is being scraped.
          runbook_url: docs/runbook.md#tokenkeeperabsent

      - alert: TokenkeeperTemporalUnreachable
        expr: time() - max without (instance, pod) (tokenkeeper_temporal_last_success_timestamp_seconds) > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker gets an answer from Temporal, so tokenkeeper renews nothing.
          runbook_url: docs/runbook.md#tokenkeepertemporalunreachable

      - alert: TokenkeeperWatchStale
        expr: time() - min without (resource) (tokenkeeper_watch_last_success_timestamp_seconds) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} has stopped hearing from management cluster {{ $labels.home }}.
          runbook_url: docs/runbook.md#tokenkeeperwatchstale

      - alert: TokenkeeperWorkflowTasksFailing
        expr: sum by (job, namespace) (increase(temporal_workflow_task_execution_failed_total{task_queue=~"tokenkeeper.*"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A workflow keeps failing its tasks, and renews nothing meanwhile.
          runbook_url: docs/runbook.md#tokenkeeperworkflowtasksfailing

      - alert: TokenkeeperRoundsDelayed
        expr: |
          histogram_quantile(0.95, sum by (job, namespace, le) (
            rate(temporal_activity_schedule_to_start_latency_seconds_bucket{task_queue=~"tokenkeeper.*", task_queue!~".*/jobs"}[5m])
          )) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rounds wait more than five seconds for a worker.
          runbook_url: docs/runbook.md#tokenkeeperroundsdelayed
