rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a rollout in which some guest is always down pages nobody, but one guest that stays down does
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_guests_down{job="a", phase="Working"}', values: 1x60}
      - {series: 'pveop_orchestrator_longest_outage_seconds{job="a"}', values: 30x30 60+60x29}
    alert_rule_test:
      - {eval_time: 30m, alertname: PveOperatorGuestLeftDown, exp_alerts: []}
      - {eval_time: 45m, alertname: PveOperatorGuestLeftDown, exp_alerts: []}
      - eval_time: 50m
        alertname: PveOperatorGuestLeftDown
        exp_alerts:
          - exp_labels: {job: a, severity: page}
            exp_annotations:
              summary: A guest that the orchestrator stopped is still down.
              runbook: docs/alerts.md#pveoperatorguestleftdown

  - name: a guest that is down with no work on it pages at once
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_guests_down{job="a", phase="Failed"}', values: 0x4 1x9 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: PveOperatorGuestLeftDown, exp_alerts: []}
      - eval_time: 8m
        alertname: PveOperatorGuestLeftDown
        exp_alerts:
          - exp_labels: {job: a, severity: page}
            exp_annotations:
              summary: A guest that the orchestrator stopped is still down.
              runbook: docs/alerts.md#pveoperatorguestleftdown
      - {eval_time: 16m, alertname: PveOperatorGuestLeftDown, exp_alerts: []}

  - name: a rollback that worked pages nobody
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="RolledBack"}', values: 1x20}
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="RollbackFailed"}', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: PveOperatorRollbackFailed, exp_alerts: []}
      - eval_time: 12m
        alertname: PveOperatorRollbackFailed
        exp_alerts:
          - exp_labels: {job: a, severity: page}
            exp_annotations:
              summary: A rollback did not bring a guest back.
              runbook: docs/alerts.md#pveoperatorrollbackfailed

  - name: a takeover is quiet, and two standbys are not
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_leader{job="a", instance="one"}', values: 1x9 0x30}
      - {series: 'pveop_orchestrator_leader{job="a", instance="two"}', values: 0x11 1x7 0x20}
    alert_rule_test:
      - {eval_time: 18m, alertname: PveOperatorNoLeader, exp_alerts: []}
      - eval_time: 26m
        alertname: PveOperatorNoLeader
        exp_alerts:
          - exp_labels: {job: a, severity: page}
            exp_annotations:
              summary: No orchestrator leads.
              runbook: docs/alerts.md#pveoperatornoleader

  - name: a dead orchestrator is not hidden by another installation's
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_leader{job="a"}', values: 1x9 stale}
      - {series: 'pveop_orchestrator_leader{job="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: PveOperatorNoLeader, exp_alerts: []}
      - eval_time: 16m
        alertname: PveOperatorNoLeader
        exp_alerts:
          - exp_labels: {job: a, severity: page}
            exp_annotations:
              summary: No orchestrator leads.
              runbook: docs/alerts.md#pveoperatornoleader

  - name: an orchestrator that was never scraped
    interval: 1m
    input_series: []
    alert_rule_test:
      - {eval_time: 4m, alertname: PveOperatorNoLeader, exp_alerts: []}
      - eval_time: 6m
        alertname: PveOperatorNoLeader
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No orchestrator leads.
              runbook: docs/alerts.md#pveoperatornoleader

  - name: a halted rollout, until it is retried
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_halted{job="a", image="debian"}', values: 0x4 1x9 0x5}
      - {series: 'pveop_orchestrator_image_halted{job="a", image="talos"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 7m, alertname: PveOperatorRolloutHalted, exp_alerts: []}
      - eval_time: 12m
        alertname: PveOperatorRolloutHalted
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: The rollout of image debian is halted.
              runbook: docs/alerts.md#pveoperatorrollouthalted
      - {eval_time: 16m, alertname: PveOperatorRolloutHalted, exp_alerts: []}

  - name: a failed test, until a newer file arrives
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_test_failed{job="a", image="debian"}', values: 0x4 1x9 0x5}
      - {series: 'pveop_orchestrator_image_test_failed{job="a", image="talos"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 7m, alertname: PveOperatorImageTestFailed, exp_alerts: []}
      - eval_time: 12m
        alertname: PveOperatorImageTestFailed
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: The newest file of image debian failed its test.
              runbook: docs/alerts.md#pveoperatorimagetestfailed
      - {eval_time: 16m, alertname: PveOperatorImageTestFailed, exp_alerts: []}

  - name: a hook that times out again and again while other guests go on, across a restart, until a pause
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_guests_due{job="a", image="debian"}', values: 1x19 stale _ 1x27 0x20}
      - {series: 'pveop_orchestrator_image_guests_stuck{job="a", image="debian"}', values: 1x3 0x9 1x3 0x1 stale _ 0x5 1x3 0x9 1x3 0x27}
      - {series: 'pveop_orchestrator_image_guests_up_to_date{job="a", image="debian"}', values: 0+1x70}
      - {series: 'pveop_orchestrator_image_halted{job="a", image="debian"}', values: 0x120}
    alert_rule_test:
      - {eval_time: 25m, alertname: PveOperatorRolloutStalled, exp_alerts: []}
      - eval_time: 32m
        alertname: PveOperatorRolloutStalled
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: The rollout of image debian gets nowhere.
              runbook: docs/alerts.md#pveoperatorrolloutstalled
      - {eval_time: 56m, alertname: PveOperatorRolloutStalled, exp_alerts: []}

  - name: a rejected publish
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_published_total{job="a", verdict="accepted"}', values: 0+5x60}
      - {series: 'pveop_orchestrator_published_total{job="a", verdict="rejected"}', values: 0x9 1x50}
    alert_rule_test:
      - {eval_time: 9m, alertname: PveOperatorPublishRejected, exp_alerts: []}
      - eval_time: 11m
        alertname: PveOperatorPublishRejected
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: Documents that were published on pve.desired were rejected.
              runbook: docs/alerts.md#pveoperatorpublishrejected
      - {eval_time: 45m, alertname: PveOperatorPublishRejected, exp_alerts: []}

  - name: work that never ends
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_guests_due{job="a", image="debian"}', values: 0x4 1x70}
      - {series: 'pveop_orchestrator_image_guests_stuck{job="a", image="debian"}', values: 0x75}
      - {series: 'pveop_orchestrator_image_guests_up_to_date{job="a", image="debian"}', values: 9x4 0x70}
      - {series: 'pveop_orchestrator_image_halted{job="a", image="debian"}', values: 0x120}
    alert_rule_test:
      - {eval_time: 45m, alertname: PveOperatorRolloutStalled, exp_alerts: []}
      - eval_time: 52m
        alertname: PveOperatorRolloutStalled
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: The rollout of image debian gets nowhere.
              runbook: docs/alerts.md#pveoperatorrolloutstalled

  - name: a slow rollout that gets on, and a halted one
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_guests_due{job="a", image="debian"}', values: 1x120}
      - {series: 'pveop_orchestrator_image_guests_stuck{job="a", image="debian"}', values: 0x79 1x40}
      - {series: 'pveop_orchestrator_image_guests_up_to_date{job="a", image="debian"}', values: 0x24 1x24 2x24 3x45}
      - {series: 'pveop_orchestrator_image_halted{job="a", image="debian"}', values: 0x79 1x40}
    alert_rule_test:
      - {eval_time: 24m, alertname: PveOperatorRolloutStalled, exp_alerts: []}
      - {eval_time: 49m, alertname: PveOperatorRolloutStalled, exp_alerts: []}
      - {eval_time: 74m, alertname: PveOperatorRolloutStalled, exp_alerts: []}
      - {eval_time: 119m, alertname: PveOperatorRolloutStalled, exp_alerts: []}

  - name: a long copy is quiet, and a step that never ends is not
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_longest_step_seconds{job="a"}', values: 0+60x90}
    alert_rule_test:
      - {eval_time: 60m, alertname: PveOperatorStepStuck, exp_alerts: []}
      - eval_time: 80m
        alertname: PveOperatorStepStuck
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: A step has run for over an hour, or keeps failing.
              runbook: docs/alerts.md#pveoperatorstepstuck

  - name: a few retries are quiet, and lasting failure is not
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="Retrying"}', values: 1x19 0x20}
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="StepFailed"}', values: 0x19 1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: PveOperatorStepStuck, exp_alerts: []}
      - eval_time: 36m
        alertname: PveOperatorStepStuck
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: A step has run for over an hour, or keeps failing.
              runbook: docs/alerts.md#pveoperatorstepstuck

  - name: a guest that ignores its shutdown
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="Aborted"}', values: 1x40}
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="ShutdownTimeout"}', values: 0x19 1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: PveOperatorGuestFailed, exp_alerts: []}
      - eval_time: 36m
        alertname: PveOperatorGuestFailed
        exp_alerts:
          - exp_labels: {job: a, reason: ShutdownTimeout, severity: ticket}
            exp_annotations:
              summary: A guest has failed with ShutdownTimeout.
              runbook: docs/alerts.md#pveoperatorguestfailed

  - name: one dead node is quiet, and no answer at all is not
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_api_requests_total{job="a", result="ok"}', values: 0+10x30 300x30}
      - {series: 'pveop_orchestrator_api_requests_total{job="a", result="unreachable"}', values: 0+5x61}
    alert_rule_test:
      - {eval_time: 30m, alertname: PveOperatorProxmoxUnusable, exp_alerts: []}
      - eval_time: 55m
        alertname: PveOperatorProxmoxUnusable
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: No request to Proxmox succeeds.
              runbook: docs/alerts.md#pveoperatorproxmoxunusable

  - name: a node's reboot is quiet, and a lasting silence is not
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_agent_up{job="a", node="pve1"}', values: 1x4 0x9 1x30}
      - {series: 'pveop_orchestrator_agent_up{job="a", node="pve2"}', values: 1x19 0x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: PveOperatorAgentSilent, exp_alerts: []}
      - eval_time: 36m
        alertname: PveOperatorAgentSilent
        exp_alerts:
          - exp_labels: {job: a, node: pve2, severity: ticket}
            exp_annotations:
              summary: The agent on pve2 is not heard from.
              runbook: docs/alerts.md#pveoperatoragentsilent

  - name: a rejected file, until it is removed
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_image_rejected_files{job="a", image="debian"}', values: 0x4 1x19 0x5}
    alert_rule_test:
      - {eval_time: 10m, alertname: PveOperatorImageRejected, exp_alerts: []}
      - eval_time: 21m
        alertname: PveOperatorImageRejected
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: A file that matches image debian cannot be used.
              runbook: docs/alerts.md#pveoperatorimagerejected
      - {eval_time: 26m, alertname: PveOperatorImageRejected, exp_alerts: []}

  - name: a source that keeps failing across a restart, and one that recovers
    interval: 1m
    input_series:
      - series: 'pveop_orchestrator_resource_unready_since_timestamp_seconds{job="a", kind="image", name="ubuntu", phase="Waiting", reason="SourceFailing"}'
        values: 1x14 stale _ 900x25 stale
      - series: 'pveop_orchestrator_resource_unready_since_timestamp_seconds{job="a", kind="image", name="debian", phase="Waiting", reason="SourceFailing"}'
        values: 1x15 stale
    alert_rule_test:
      - {eval_time: 25m, alertname: PveOperatorSourceFailing, exp_alerts: []}
      - eval_time: 32m
        alertname: PveOperatorSourceFailing
        exp_alerts:
          - exp_labels: {job: a, name: ubuntu, severity: ticket}
            exp_annotations:
              summary: The source of image ubuntu keeps failing.
              runbook: docs/alerts.md#pveoperatorsourcefailing
      - {eval_time: 50m, alertname: PveOperatorSourceFailing, exp_alerts: []}

  - name: another tool rewrites the notes
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="Converged"}', values: 1x19 0x20}
      - {series: 'pveop_orchestrator_resources{job="a", kind="vm", reason="MarkLost"}', values: 0x19 1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: PveOperatorMarkLost, exp_alerts: []}
      - eval_time: 36m
        alertname: PveOperatorMarkLost
        exp_alerts:
          - exp_labels: {job: a, reason: MarkLost, severity: ticket}
            exp_annotations:
              summary: A guest's notes no longer vouch for it (MarkLost).
              runbook: docs/alerts.md#pveoperatormarklost

  - name: a token with three weeks left, and one with a day left
    interval: 1m
    input_series:
      - {series: 'pveop_orchestrator_token_expiry_timestamp_seconds{job="a"}', values: 1814400x19 86400x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: PveOperatorTokenExpiring, exp_alerts: []}
      - eval_time: 36m
        alertname: PveOperatorTokenExpiring
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: The Proxmox token has less than two weeks left.
              runbook: docs/alerts.md#pveoperatortokenexpiring
