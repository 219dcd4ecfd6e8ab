# Unit tests of the alert rules, for `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - name: an outage that two relays see is one alert, and no lag alert
    interval: 1m
    input_series:
      - { series: 'outpour_state{job="outpour", instance="a", destination="d", state="down"}', values: 1x20 }
      - { series: 'outpour_state{job="outpour", instance="b", destination="d", state="down"}', values: 1x20 }
      - { series: 'outpour_state{job="outpour", instance="a", destination="d", state="running"}', values: 0x20 }
      - { series: 'outpour_oldest_pending_seconds{job="outpour", instance="a", destination="d"}', values: 900x20 }
    alert_rule_test:
      - { alertname: OutpourDestinationDown, eval_time: 4m, exp_alerts: [] }
      - alertname: OutpourDestinationDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: outpour, destination: d }
            exp_annotations:
              summary: "Nothing gets through to d. `outpour status` shows the last error."
      - { alertname: OutpourLagging, eval_time: 10m, exp_alerts: [] }

  - name: a running destination lags, and has dead letters until they are cleared
    interval: 1m
    input_series:
      - { series: 'outpour_state{job="outpour", destination="d", state="running"}', values: 1x20 }
      - { series: 'outpour_oldest_pending_seconds{job="outpour", destination="d"}', values: 0+60x20 }
      - { series: 'outpour_dead_letters{job="outpour", destination="d"}', values: 0 2 2 2 0x5 }
    alert_rule_test:
      - { alertname: OutpourLagging, eval_time: 12m, exp_alerts: [] }
      - alertname: OutpourLagging
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, destination: d }
            exp_annotations:
              summary: "An event has waited over 10 minutes for d. The dashboard shows what is being retried."
      - alertname: OutpourDeadLetters
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, destination: d }
            exp_annotations:
              summary: "d has dead letters. `outpour dead list` says why."
      - { alertname: OutpourDeadLetters, eval_time: 5m, exp_alerts: [] }

  - name: destinations that were left stopped or paused
    interval: 1m
    input_series:
      - { series: 'outpour_state{job="outpour", destination="d", state="stopped"}', values: 1x20 }
      - { series: 'outpour_state{job="outpour", destination="e", state="paused"}', values: 1x400 }
    alert_rule_test:
      - alertname: OutpourDestinationStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, destination: d }
            exp_annotations:
              summary: "No relay runs d, so it holds back retention. Start one, or `outpour forget` it."
      - { alertname: OutpourDestinationPaused, eval_time: 5h, exp_alerts: [] }
      - alertname: OutpourDestinationPaused
        eval_time: 361m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, destination: e }
            exp_annotations:
              summary: "e is still paused. `outpour resume` ends that."

  - name: a relay, its database or a source stays away
    interval: 1m
    input_series:
      - { series: 'up{job="outpour", instance="a"}', values: 1 0x9 }
      - { series: 'outpour_database_up{job="outpour", instance="b"}', values: 1 0 1 0x9 }
      - { series: 'outpour_unreachable_sources{job="outpour", instance="c"}', values: 1x9 }
    alert_rule_test:
      - alertname: OutpourRelayAway
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, instance: a }
            exp_annotations:
              summary: "The relay a doesn't answer. Unless another takes over, events wait."
      - { alertname: OutpourDatabaseAway, eval_time: 3m, exp_alerts: [] }
      - alertname: OutpourDatabaseAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: outpour, instance: b }
            exp_annotations:
              summary: "The relay b can't reach its database. See its log."
      - alertname: OutpourSourceAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour }
            exp_annotations:
              summary: "Some sources don't answer. `outpour status` names them."

  - name: a captured table is swapped for another
    interval: 1m
    input_series:
      - { series: 'outpour_capture_problems{job="outpour", instance="a"}', values: 0 1x9 }
    alert_rule_test:
      - alertname: OutpourCaptureBroken
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: outpour }
            exp_annotations:
              summary: "A captured table's changes are being missed. `outpour status` says what to run."

  - name: publishes are refused for a while
    interval: 1m
    input_series:
      - { series: 'outpour_dropped_total{job="outpour", reason="overload"}', values: 0 0 7x20 }
    alert_rule_test:
      - alertname: OutpourDropping
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: outpour, reason: overload }
            exp_annotations:
              summary: "Publishes are being turned away (overload)."
      - { alertname: OutpourDropping, eval_time: 10m, exp_alerts: [] }
