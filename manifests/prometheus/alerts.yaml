# Alerts on pods with the annotation trialtap.dev/export-port. This is a rule file for Prometheus, and also the `spec`
# of a PrometheusRule.
groups:
  - name: trialtap
    rules:
      - alert: TrainingDiverged
        expr: trialtap_finding{code="Diverged"} == 1
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} reports nan or inf."
      - alert: TrainingStalled
        expr: trialtap_finding{code="Stalled"} == 1
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has been silent for far longer than before."
      - alert: TrainingSilent
        # A command that has printed nothing yet is silent since its start.
        expr: >-
          time() - (trialtap_last_output_timestamp_seconds or trialtap_start_timestamp_seconds) > 1800
          and trialtap_running == 1
        annotations:
          summary: "{{ or $labels.pod $labels.instance }} has printed nothing for 30 minutes."
      - alert: TrainingValuesUndelivered
        expr: trialtap_finding{code="DeliveryFailed"} == 1
        for: 10m
        annotations:
          summary: "Values of {{ or $labels.pod $labels.instance }} do not reach a destination."
