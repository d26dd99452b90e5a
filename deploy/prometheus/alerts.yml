# Every node reports the figures of the whole service, so these take `max` over nodes and never `sum`.
groups:
  - name: acrfence
    rules:
      - alert: AcrfenceDown
        expr: absent(acrfence_unsealed_entries)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node gives metrics. If the fence or its database is down, every guarded call is held.
      - alert: AcrfenceLedgerRollback
        expr: max(acrfence_open_reviews{reason="ledger_rollback"}) > 0
        labels: {severity: critical}
        annotations:
          summary: An agent holds a receipt that the database has lost. Follow the recovery steps in docs/how-to/backups.md.
      - alert: AcrfenceLedgerDamaged
        expr: max(acrfence_damaged_ledgers) > 0
        labels: {severity: critical}
        annotations:
          summary: A stored ledger was altered, and gets no new checkpoints. The log names the tenant.
      - alert: AcrfenceErrors
        expr: >-
          sum(max by (route, status) (rate(acrfence_responses_total{status=~"5.."}[5m])))
          / sum(max by (route, status) (rate(acrfence_responses_total[5m]))) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of agents' requests fail.
      - alert: AcrfenceSealingLag
        expr: max(acrfence_sealing_lag_seconds) > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Entries are not being chained. Check that a worker is running.
      - alert: AcrfenceCheckpointLag
        expr: max(acrfence_checkpoint_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Checkpoints are not being signed, and the counters stand still. Check the worker and its queue.
      - alert: AcrfenceSlowCalls
        expr: histogram_quantile(0.99, max by (le) (rate(acrfence_request_seconds_bucket{route="calls"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in a hundred waits over half a second for its verdict.
      - alert: AcrfenceCredentialReuse
        expr: max(increase(acrfence_verdicts_total{reason="credential_reuse"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A call with a spent credential was blocked.
      - alert: AcrfenceOddBehaviour
        expr: max by (kind) (increase(acrfence_alerts_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent has departed from its baseline. Its tenant's Alerts page has the evidence.
      - alert: AcrfenceReviewWaiting
        expr: max(acrfence_oldest_review_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A held call has waited over an hour for a person.
      - alert: AcrfenceAnalyzerFailing
        expr: >-
          sum(max by (conclusion, problem) (increase(acrfence_analyzer_findings_total{conclusion="none"}[15m]))) > 5
        labels: {severity: warning}
        annotations:
          summary: The analyzer's model gives no usable answers, so its questions go to people.
