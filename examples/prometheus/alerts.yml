# Alert rules for Outpour. They expect one Prometheus job for each outbox; its relays all report the same gauges.
groups:
  - name: outpour
    rules:
      - alert: OutpourRelayAway
        expr: up{job=~"outpour.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The relay {{ $labels.instance }} doesn't answer. Unless another takes over, events wait."

      - alert: OutpourDatabaseAway
        expr: outpour_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The relay {{ $labels.instance }} can't reach its database. See its log."

      - alert: OutpourSourceAway
        expr: max by (job) (outpour_unreachable_sources) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Some sources don't answer. `outpour status` names them."

      - alert: OutpourCaptureBroken
        expr: max by (job) (outpour_capture_problems) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A captured table's changes are being missed. `outpour status` says what to run."

      - alert: OutpourDestinationDown
        expr: max by (job, destination) (outpour_state{state="down"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Nothing gets through to {{ $labels.destination }}. `outpour status` shows the last error."

      - alert: OutpourDestinationStopped
        expr: max by (job, destination) (outpour_state{state="stopped"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No relay runs {{ $labels.destination }}, so it holds back retention. Start one, or `outpour forget` it."

      - alert: OutpourDestinationPaused
        expr: max by (job, destination) (outpour_state{state="paused"}) == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} is still paused. `outpour resume` ends that."

      # In the other states a lag is expected, and they have alerts of their own.
      - alert: OutpourLagging
        expr: >-
          max by (job, destination) (outpour_oldest_pending_seconds) > 600
          and on (job, destination) outpour_state{state="running"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An event has waited over 10 minutes for {{ $labels.destination }}. The dashboard shows what is being retried."

      - alert: OutpourDeadLetters
        expr: max by (job, destination) (outpour_dead_letters) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} has dead letters. `outpour dead list` says why."

      - alert: OutpourDropping
        expr: sum by (job, reason) (increase(outpour_dropped_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Publishes are being turned away ({{ $labels.reason }})."
