# The alerts that wait for days, evaluated seldom so that the test is quick.
rule_files: [alerts.yml]
evaluation_interval: 20m

tests:
  - name: two weeks of outdated guests, with a missed scrape halfway
    interval: 20m
    input_series:
      - {series: 'pveop_orchestrator_image_guests_outdated{job="a", image="debian"}', values: 2x499 stale 2x600}
      - {series: 'pveop_orchestrator_image_guests_outdated{job="a", image="talos"}', values: 1x500 0x10 1x590}
    alert_rule_test:
      - {eval_time: 13d, alertname: PveOperatorGuestsLongOutdated, exp_alerts: []}
      - eval_time: 15d
        alertname: PveOperatorGuestsLongOutdated
        exp_alerts:
          - exp_labels: {job: a, image: debian, severity: ticket}
            exp_annotations:
              summary: Image debian has had outdated guests for two weeks.
              runbook: docs/alerts.md#pveoperatorguestslongoutdated

  - name: a weekend's pause of everything is quiet, and a longer one is not
    interval: 20m
    input_series:
      - {series: 'pveop_orchestrator_paused{job="a"}', values: 1x150 0x10 1x300}
    alert_rule_test:
      - {eval_time: 2d, alertname: PveOperatorPauseForgotten, exp_alerts: []}
      - {eval_time: 4d, alertname: PveOperatorPauseForgotten, exp_alerts: []}
      - eval_time: 6d
        alertname: PveOperatorPauseForgotten
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: Something has been paused for three days.
              runbook: docs/alerts.md#pveoperatorpauseforgotten

  - name: one paused guest
    interval: 20m
    input_series:
      - {series: 'pveop_orchestrator_paused{job="a"}', values: 0x300}
      - {series: 'pveop_orchestrator_resources_paused{job="a", kind="vm"}', values: 1x300}
    alert_rule_test:
      - {eval_time: 2d, alertname: PveOperatorPauseForgotten, exp_alerts: []}
      - eval_time: 4d
        alertname: PveOperatorPauseForgotten
        exp_alerts:
          - exp_labels: {job: a, severity: ticket}
            exp_annotations:
              summary: Something has been paused for three days.
              runbook: docs/alerts.md#pveoperatorpauseforgotten
