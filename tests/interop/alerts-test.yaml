rule_files: [../../manifests/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'trialtap_running{pod="quiet"}', values: 1x40}
      - {series: 'trialtap_start_timestamp_seconds{pod="quiet"}', values: 0x40}
      - {series: 'trialtap_running{pod="busy"}', values: 1x40}
      - {series: 'trialtap_start_timestamp_seconds{pod="busy"}', values: 0x40}
      - {series: 'trialtap_last_output_timestamp_seconds{pod="busy"}', values: 0+60x40}
      - {series: 'trialtap_running{pod="ended"}', values: 0x40}
      - {series: 'trialtap_last_output_timestamp_seconds{pod="ended"}', values: 0x40}
      - {series: 'trialtap_finding{pod="busy", code="DeliveryFailed"}', values: 1x40}
      - {series: 'trialtap_finding{pod="quiet", code="Stalled"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TrainingStalled", pod="quiet"}', value: 1}
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TrainingStalled", pod="quiet"}', value: 1}
          - {labels: '{alertname="TrainingSilent", pod="quiet"}', value: 1}
          - {labels: '{alertname="TrainingValuesUndelivered", pod="busy"}', value: 1}
