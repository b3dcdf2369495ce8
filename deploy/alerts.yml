# Prometheus rules for the service. docs/how-to/monitoring.md says what each alert means.
groups:
  - name: invase-health
    rules:
      - alert: InvaseDown
        expr: up{job="invase"} == 0 or absent(up{job="invase"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if $labels.instance }}{{ $labels.instance }} does not answer, or rejects Prometheus's
            key.{{ else }}Prometheus has no target in the job invase.{{ end }}

      - alert: InvaseRequestsFail
        expr: sum by (status) (increase(invase_errors_total{status=~"5.."}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests get the status {{ $labels.status }}."

      # A failure at start-up, or of a new model, is already in the counter's first sample.
      - alert: InvaseVersionRefused
        expr: |
          sum by (model) (
            increase(invase_model_load_failures_total[10m]) > 0
            or (invase_model_load_failures_total > 0 unless invase_model_load_failures_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "A version of {{ $labels.model }} did not load. The log's model_refused says why."

      - alert: InvasePromotionFailed
        expr: max by (model) (invase_promotion_failed) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The promoted version of {{ $labels.model }} does not load. The log's promotion_failed says why."

      - alert: InvaseReplicasDisagree
        expr: max by (model) (invase_model_version) != min by (model) (invase_model_version)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different versions of {{ $labels.model }}."

      - alert: InvaseDecisionsNotLogged
        expr: sum(increase(invase_decision_log_failures_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Some responses are missing from the decision log."

  # Each alert here needs enough rows in the last hour, since shares of few are too rough. It also
  # waits an hour, by when the rows that an earlier version answered have left the window.
  - name: invase-drift
    rules:
      - record: invase:rows:increase1h
        expr: sum by (model, operation) (increase(invase_rows_total[1h]))

      - record: invase:feature_bin_rows:increase1h
        expr: sum by (model, feature, bin) (increase(invase_feature_bin_rows_total[1h]))

      - record: invase:feature_bin:share1h
        expr: |
          invase:feature_bin_rows:increase1h
          / ignoring (bin) group_left sum without (bin) (invase:feature_bin_rows:increase1h)

      - record: invase:feature_bin:training_share
        expr: max by (model, feature, bin) (invase_feature_bin_training_share)

      # The population stability index. An empty bin counts as a thousandth, as in `invase audit`.
      - record: invase:feature_drift:index1h
        expr: |
          sum without (bin) (
            (invase:feature_bin:share1h - invase:feature_bin:training_share)
            * ln(clamp_min(invase:feature_bin:share1h, 0.001) / clamp_min(invase:feature_bin:training_share, 0.001))
          )

      - alert: InvaseFeatureDrifted
        expr: |
          invase:feature_drift:index1h > 0.25
          and sum without (bin) (invase:feature_bin_rows:increase1h) >= 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} is no longer distributed as it was when {{ $labels.model }} was trained."

      - alert: InvaseUnfamiliarValues
        expr: |
          sum by (model, code) (increase(invase_warnings_total{code=~"unseen_category|unexpected_missing|out_of_range"}[1h]))
          / on (model) group_left () (sum by (model) (invase:rows:increase1h) >= 1000) > 0.05
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} often warns of {{ $labels.code }}."

      # The buckets alone can make the quantile seem 3.4 times as large, and blur the smallest.
      - alert: InvaseSelectionsFallShort
        expr: |
          histogram_quantile(0.9, sum by (model, le) (increase(invase_divergence_rows_total[1h])))
          > clamp_min(4 * max by (model) (invase_audit_divergence_90), 0.01)
          and on (model) invase:rows:increase1h{operation="explain"} >= 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The selections of {{ $labels.model }} no longer account for its predictions."

      - alert: InvaseSelectionsDrifted
        expr: |
          abs(
            sum by (model, feature) (increase(invase_feature_selected_total[1h]))
            / on (model) group_left () (invase:rows:increase1h{operation="explain"} >= 1000)
            - max by (model, feature) (invase_audit_selection_rate)
          ) > 0.25
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} selects {{ $labels.feature }} far more or less often than in its audit."

      - record: invase:compared_rows:increase1h
        expr: sum by (model, check) (increase(invase_compared_rows_total[1h]))

      - record: invase:disagreement:limit
        expr: max by (model, check) (invase_disagreement_limit)

      # The share must pass its limit by three standard errors, so 100 rows are enough.
      - alert: InvaseModelChanged
        expr: |
          sum by (model, check) (increase(invase_disagreeing_rows_total[1h]))
          / (invase:compared_rows:increase1h >= 100)
          > invase:disagreement:limit + 3 * sqrt(
            invase:disagreement:limit * (1 - invase:disagreement:limit) / invase:compared_rows:increase1h
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The predictions sent to {{ $labels.model }} fail the {{ $labels.check }} check, so it may explain another model than the deployed one."
