# Unit tests for `promtool test rules`. Time starts at 0, and each series has a sample a minute.
rule_files: [../../deploy/helm/tokenkeeper/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: two replicas that see a dead token raise one alert, which ends with it
    interval: 1m
    input_series:
      - series: 'tokenkeeper_can_join{cluster_namespace="team", cluster="prod", kind="MachinePool", instance="a"}'
        values: 1 0x9 1x5
      - series: 'tokenkeeper_can_join{cluster_namespace="team", cluster="prod", kind="MachinePool", instance="b"}'
        values: 1 0x9 1x5
    alert_rule_test:
      - {alertname: TokenkeeperCannotJoin, eval_time: 5m}
      - alertname: TokenkeeperCannotJoin
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_namespace: team, cluster: prod, kind: MachinePool}
            exp_annotations:
              summary: A MachinePool of team/prod would boot machines that cannot join.
              runbook_url: docs/runbook.md#tokenkeepercannotjoin
      - {alertname: TokenkeeperCannotJoin, eval_time: 12m}

  - name: a renewal at a quarter of ttl is quiet, and a missed one is not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_ttl_seconds{instance="a"}'
        values: 900x30
      - series: 'tokenkeeper_ttl_seconds{instance="b"}'
        values: 900x30
      - series: 'tokenkeeper_token_expiry_timestamp_seconds{cluster_namespace="team", cluster="prod", kind="MachinePool", instance="a"}'
        values: 900x13 1575x16
      - series: 'tokenkeeper_token_expiry_timestamp_seconds{cluster_namespace="team", cluster="prod", kind="MachinePool", instance="b"}'
        values: 900x30
    alert_rule_test:
      - {alertname: TokenkeeperTokenNearExpiry, eval_time: 13m}
      - {alertname: TokenkeeperTokenNearExpiry, eval_time: 20m}
      - alertname: TokenkeeperTokenNearExpiry
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_namespace: team, cluster: prod, kind: MachinePool}
            exp_annotations:
              summary: A token that a MachinePool of team/prod needs was not renewed in time.
              runbook_url: docs/runbook.md#tokenkeepertokennearexpiry

  - name: blocked and unknown owners are named with their reason, and others are not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Blocked", reason="CloudDenied"}'
        values: 1x15
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Unknown", reason="WorkloadUnreachable"}'
        values: 1x15
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Paused", reason="HeldForPause"}'
        values: 1x15
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="Machine", state="Unknown", reason="OwnerDeleted"}'
        values: 1x15
    alert_rule_test:
      - {alertname: TokenkeeperOwnerUnknown, eval_time: 4m}
      - {alertname: TokenkeeperOwnerBlocked, eval_time: 9m}
      - alertname: TokenkeeperOwnerBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: team, cluster: prod, kind: MachinePool, state: Blocked, reason: CloudDenied}
            exp_annotations:
              summary: A MachinePool of team/prod is blocked by CloudDenied.
              runbook_url: docs/runbook.md#tokenkeeperownerblocked
      - alertname: TokenkeeperOwnerUnknown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: team, cluster: prod, kind: MachinePool, state: Unknown, reason: WorkloadUnreachable}
            exp_annotations:
              summary: A MachinePool of team/prod cannot be seen because of WorkloadUnreachable.
              runbook_url: docs/runbook.md#tokenkeeperownerunknown

  - name: one replica is enough, and none is not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_build_info{instance="a"}'
        values: 1 stale
      - series: 'tokenkeeper_build_info{instance="b"}'
        values: 1x9 stale
    alert_rule_test:
      - {alertname: TokenkeeperAbsent, eval_time: 9m}
      - alertname: TokenkeeperAbsent
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No tokenkeeper worker is being scraped.
              runbook_url: docs/runbook.md#tokenkeeperabsent

  - name: Temporal is unreachable once no replica hears from it
    interval: 1m
    input_series:
      - series: 'tokenkeeper_temporal_last_success_timestamp_seconds{instance="a"}'
        values: 0x20
      - series: 'tokenkeeper_temporal_last_success_timestamp_seconds{instance="b"}'
        values: 0+60x10 600x10
    alert_rule_test:
      - {alertname: TokenkeeperTemporalUnreachable, eval_time: 12m}
      - alertname: TokenkeeperTemporalUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker gets an answer from Temporal, so nothing is rotated, published or ended, and only the safety net keeps tokens valid.
              runbook_url: docs/runbook.md#tokenkeepertemporalunreachable

  - name: a write of the safety net raises an alert for an hour, even before the first scrape
    interval: 1m
    input_series:
      - series: 'tokenkeeper_safety_net_last_write_timestamp_seconds{instance="a", cause="WorkflowLate"}'
        values: _x5 290x70
      - series: 'tokenkeeper_safety_net_last_write_timestamp_seconds{instance="b", cause="TemporalUnreachable"}'
        values: 0x75
    alert_rule_test:
      - {alertname: TokenkeeperSafetyNetActive, eval_time: 3m}
      - alertname: TokenkeeperSafetyNetActive
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cause: WorkflowLate}
            exp_annotations:
              summary: The safety net had to keep a token valid in the last hour, because of WorkflowLate.
              runbook_url: docs/runbook.md#tokenkeepersafetynetactive
      - {alertname: TokenkeeperSafetyNetActive, eval_time: 66m}

  - name: refused workflows and a failing visibility store each have an alert of their own
    interval: 1m
    input_series:
      - series: 'tokenkeeper_safety_net_owners{instance="a", home="uid", cause="WorkflowRefused"}'
        values: 8x15
      - series: 'tokenkeeper_safety_net_owners{instance="a", home="other", cause="WorkflowLate"}'
        values: 1x15
      - series: 'tokenkeeper_visibility_failing{instance="a"}'
        values: 1x15
      - series: 'tokenkeeper_temporal_last_success_timestamp_seconds{instance="a"}'
        values: 0+60x15
    alert_rule_test:
      - {alertname: TokenkeeperWorkflowRefused, eval_time: 9m}
      - {alertname: TokenkeeperVisibilityDown, eval_time: 9m}
      - {alertname: TokenkeeperTemporalUnreachable, eval_time: 11m}
      - alertname: TokenkeeperWorkflowRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, home: uid}
            exp_annotations:
              summary: Temporal refuses the workflows of 8 owners in management cluster uid. The worker's log names them.
              runbook_url: docs/runbook.md#tokenkeeperworkflowrefused
      - alertname: TokenkeeperVisibilityDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Temporal's visibility store lists no workflows. Tokens are kept as usual.
              runbook_url: docs/runbook.md#tokenkeepervisibilitydown

  - name: a move of half an hour is quiet, and one that does not end is not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="quick", kind="Machine", state="Moving", reason="HeldForMove", instance="a"}'
        values: 1x30 stale
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Moving", reason="HeldForMove", instance="a"}'
        values: 1x70
    alert_rule_test:
      - {alertname: TokenkeeperMoveStuck, eval_time: 59m}
      - alertname: TokenkeeperMoveStuck
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_namespace: team, cluster: prod, kind: MachinePool, state: Moving}
            exp_annotations:
              summary: A MachinePool of team/prod has been moving for an hour.
              runbook_url: docs/runbook.md#tokenkeepermovestuck

  - name: a pool that makes no Node is urgent, and one that cannot publish is not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Blocked", reason="InstancesNotJoining", instance="a"}'
        values: 1x5
      - series: 'tokenkeeper_owners{cluster_namespace="team", cluster="prod", kind="MachinePool", state="Blocked", reason="CloudDenied", instance="a"}'
        values: 1x5
    alert_rule_test:
      - {alertname: TokenkeeperPoolNotJoining, eval_time: 1m}
      - alertname: TokenkeeperPoolNotJoining
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_namespace: team, cluster: prod, kind: MachinePool, state: Blocked, reason: InstancesNotJoining}
            exp_annotations:
              summary: The instances of a MachinePool of team/prod make no usable Node, because of InstancesNotJoining.
              runbook_url: docs/runbook.md#tokenkeeperpoolnotjoining

  - name: two failed Machines may be bad luck, and three are not
    interval: 1m
    input_series:
      - series: 'tokenkeeper_failed_joins_in_a_row{cluster_namespace="team", cluster="prod", instance="a"}'
        values: 1 2 3
    alert_rule_test:
      - {alertname: TokenkeeperMachinesNotJoining, eval_time: 1m}
      - alertname: TokenkeeperMachinesNotJoining
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_namespace: team, cluster: prod}
            exp_annotations:
              summary: 3 Machines of team/prod in a row were deleted before they had joined.
              runbook_url: docs/runbook.md#tokenkeepermachinesnotjoining

  - name: one stale watch of one replica is enough
    interval: 1m
    input_series:
      - series: 'tokenkeeper_watch_last_success_timestamp_seconds{instance="a", home="uid", resource="machines"}'
        values: 0x10
      - series: 'tokenkeeper_watch_last_success_timestamp_seconds{instance="a", home="uid", resource="clusters"}'
        values: 0+60x10
      - series: 'tokenkeeper_watch_last_success_timestamp_seconds{instance="b", home="uid", resource="machines"}'
        values: 0+60x10
    alert_rule_test:
      - {alertname: TokenkeeperWatchStale, eval_time: 6m}
      - alertname: TokenkeeperWatchStale
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, home: uid}
            exp_annotations:
              summary: Worker a has stopped hearing from management cluster uid.
              runbook_url: docs/runbook.md#tokenkeeperwatchstale

  - name: lasting failures count, but neither a single one nor another application's
    interval: 1m
    input_series:
      - series: 'temporal_workflow_task_execution_failed_total{job="stuck", task_queue="tokenkeeper"}'
        values: 0+1x30
      - series: 'temporal_workflow_task_execution_failed_total{job="once", task_queue="tokenkeeper"}'
        values: 0 0 0 0 0 0 0 0 1x22
      - series: 'temporal_workflow_task_execution_failed_total{job="other", task_queue="billing"}'
        values: 0+1x30
    alert_rule_test:
      - {alertname: TokenkeeperWorkflowTasksFailing, eval_time: 15m}
      - alertname: TokenkeeperWorkflowTasksFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck}
            exp_annotations:
              summary: A workflow keeps failing its tasks, and only the safety net keeps its tokens meanwhile.
              runbook_url: docs/runbook.md#tokenkeeperworkflowtasksfailing
      - alertname: TokenkeeperWorkflowTasksFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck}
            exp_annotations:
              summary: A workflow keeps failing its tasks, and only the safety net keeps its tokens meanwhile.
              runbook_url: docs/runbook.md#tokenkeeperworkflowtasksfailing

  - name: slow rounds count, and slow jobs do not
    interval: 1m
    input_series:
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="rounds", task_queue="tokenkeeper/uid", le="5"}'
        values: 0+1x20
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="rounds", task_queue="tokenkeeper/uid", le="10"}'
        values: 0+10x20
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="rounds", task_queue="tokenkeeper/uid", le="+Inf"}'
        values: 0+10x20
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="jobs", task_queue="tokenkeeper/uid/jobs", le="5"}'
        values: 0+1x20
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="jobs", task_queue="tokenkeeper/uid/jobs", le="10"}'
        values: 0+10x20
      - series: 'temporal_activity_schedule_to_start_latency_seconds_bucket{job="jobs", task_queue="tokenkeeper/uid/jobs", le="+Inf"}'
        values: 0+10x20
    alert_rule_test:
      - {alertname: TokenkeeperRoundsDelayed, eval_time: 9m}
      - alertname: TokenkeeperRoundsDelayed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: rounds}
            exp_annotations:
              summary: Reconciles wait more than five seconds for a worker.
              runbook_url: docs/runbook.md#tokenkeeperroundsdelayed
