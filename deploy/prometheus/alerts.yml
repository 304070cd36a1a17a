# Each alert has an entry in docs/alerts.md. None needs the per-guest series.
groups:
  - name: pve-operator-page
    rules:
      - alert: PveOperatorGuestLeftDown
        expr: |
          max by (job) (pveop_orchestrator_guests_down{phase!="Working"}) > 0
          or max by (job) (pveop_orchestrator_longest_outage_seconds) > 15 * 60
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A guest that the orchestrator stopped is still down.
          runbook: docs/alerts.md#pveoperatorguestleftdown

      - alert: PveOperatorRollbackFailed
        expr: sum by (job) (pveop_orchestrator_resources{reason="RollbackFailed", kind=~"vm|container"}) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A rollback did not bring a guest back.
          runbook: docs/alerts.md#pveoperatorrollbackfailed

      - alert: PveOperatorNoLeader
        expr: |
          group by (job) (last_over_time(pveop_orchestrator_leader[1d]))
            unless on (job) pveop_orchestrator_leader == 1
          or absent_over_time(pveop_orchestrator_leader[1d])
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No orchestrator leads.
          runbook: docs/alerts.md#pveoperatornoleader

  - name: pve-operator-ticket
    rules:
      - alert: PveOperatorPublishRejected
        expr: sum by (job) (increase(pveop_orchestrator_published_total{verdict="rejected"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Documents that were published on pve.desired were rejected.
          runbook: docs/alerts.md#pveoperatorpublishrejected

      - alert: PveOperatorRolloutHalted
        expr: max by (job, image) (pveop_orchestrator_image_halted) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The rollout of image {{ $labels.image }} is halted.
          runbook: docs/alerts.md#pveoperatorrollouthalted

      - alert: PveOperatorImageTestFailed
        expr: max by (job, image) (pveop_orchestrator_image_test_failed) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The newest file of image {{ $labels.image }} failed its test.
          runbook: docs/alerts.md#pveoperatorimagetestfailed

      # The ranges bridge a retry, and a restart of the orchestrator. A halt has the alert above.
      - alert: PveOperatorRolloutStalled
        expr: |
          max by (job, image) (max_over_time(pveop_orchestrator_image_guests_due[5m])) > 0
          and (
            max by (job, image) (max_over_time(pveop_orchestrator_image_guests_stuck[15m])) > 0
            or max by (job, image) (changes(pveop_orchestrator_image_guests_up_to_date[15m])) == 0
          )
          unless max by (job, image) (pveop_orchestrator_image_halted) == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: The rollout of image {{ $labels.image }} gets nowhere.
          runbook: docs/alerts.md#pveoperatorrolloutstalled

      - alert: PveOperatorStepStuck
        expr: |
          max by (job) (pveop_orchestrator_longest_step_seconds) > 60 * 60
          or sum by (job) (pveop_orchestrator_resources{reason="StepFailed"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A step has run for over an hour, or keeps failing.
          runbook: docs/alerts.md#pveoperatorstepstuck

      - alert: PveOperatorGuestFailed
        expr: sum by (job, reason) (pveop_orchestrator_resources{reason=~"Unhealthy|ShutdownTimeout", kind=~"vm|container"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A guest has failed with {{ $labels.reason }}.
          runbook: docs/alerts.md#pveoperatorguestfailed

      - alert: PveOperatorProxmoxUnusable
        expr: |
          sum by (job) (rate(pveop_orchestrator_api_requests_total{result=~"unreachable|untrusted|unauthorized"}[5m])) > 0
            unless sum by (job) (rate(pveop_orchestrator_api_requests_total{result="ok"}[5m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: No request to Proxmox succeeds.
          runbook: docs/alerts.md#pveoperatorproxmoxunusable

      - alert: PveOperatorAgentSilent
        expr: max by (job, node) (pveop_orchestrator_agent_up) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The agent on {{ $labels.node }} is not heard from.
          runbook: docs/alerts.md#pveoperatoragentsilent

      - alert: PveOperatorImageRejected
        expr: max by (job, image) (pveop_orchestrator_image_rejected_files) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A file that matches image {{ $labels.image }} cannot be used.
          runbook: docs/alerts.md#pveoperatorimagerejected

      - alert: PveOperatorSourceFailing
        expr: |
          group by (job, name) (
            last_over_time(pveop_orchestrator_resource_unready_since_timestamp_seconds{kind="image", reason="SourceFailing"}[5m])
          )
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: The source of image {{ $labels.name }} keeps failing.
          runbook: docs/alerts.md#pveoperatorsourcefailing

      - alert: PveOperatorMarkLost
        expr: sum by (job, reason) (pveop_orchestrator_resources{reason=~"MarkLost|OriginMismatch"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A guest's notes no longer vouch for it ({{ $labels.reason }}).
          runbook: docs/alerts.md#pveoperatormarklost

      # last_over_time keeps a restart of the orchestrator from resetting the long waits.
      - alert: PveOperatorGuestsLongOutdated
        expr: max by (job, image) (last_over_time(pveop_orchestrator_image_guests_outdated[30m])) > 0
        for: 14d
        labels: {severity: ticket}
        annotations:
          summary: Image {{ $labels.image }} has had outdated guests for two weeks.
          runbook: docs/alerts.md#pveoperatorguestslongoutdated

      - alert: PveOperatorPauseForgotten
        expr: |
          max by (job) (last_over_time(pveop_orchestrator_paused[30m])) > 0
          or max by (job) (last_over_time(pveop_orchestrator_resources_paused[30m])) > 0
        for: 3d
        labels: {severity: ticket}
        annotations:
          summary: Something has been paused for three days.
          runbook: docs/alerts.md#pveoperatorpauseforgotten

      - alert: PveOperatorTokenExpiring
        expr: max by (job) (pveop_orchestrator_token_expiry_timestamp_seconds) - time() < 14 * 24 * 60 * 60
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The Proxmox token has less than two weeks left.
          runbook: docs/alerts.md#pveoperatortokenexpiring
