# For `promtool test rules`. A case lists all the alerts that fire, so it also shows that the others do not.
rule_files: [../../../monitoring/alerts.yaml]
evaluation_interval: 1h
tests:
  - name: no metrics
    interval: 5m
    promql_expr_test:
      - expr: &firing count by (alertname, operation, reason, source) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="ArchivePipelineMetricsMissing"}', value: 1}

  - name: the cold tier is gone
    interval: 5m
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0+300x24}
      - {series: 'archive_pipeline_up{source="archive"}', values: 1x24}
      - {series: 'archive_pipeline_up{source="cold_tier"}', values: 1x6 0x17}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ArchivePipelineSourceDown", source="cold_tier"}', value: 1}

  - name: faults of each kind, beside what is no fault
    interval: 5m
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0x4400}
      - {series: 'archive_pipeline_up{source="journal"}', values: 1x4400}
      - {series: 'archive_pipeline_up{source="holds"}', values: 0x4400}
      - {series: archive_pipeline_paused, values: 0x4400}
      - {series: 'archive_pipeline_operation_last_failed{operation="broken"}', values: 1x4400}
      - {series: 'archive_pipeline_operation_running{operation="broken"}', values: 0x4400}
      - {series: 'archive_pipeline_operation_last_failed{operation="again"}', values: 1x4400}
      - {series: 'archive_pipeline_operation_running{operation="again"}', values: 1x4400}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="late"}', values: 3600x4400}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="new"}', values: 0x4400}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="good"}', values: 300+300x4400}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="weekly", mode="verify"}', values: 0x4400}
      - {series: 'archive_pipeline_executions_waiting{reason="wal"}', values: 1x4400}
      - {series: 'archive_pipeline_executions_waiting{reason="load"}', values: 1x4400}
      - {series: 'archive_pipeline_executions_waiting{reason="replicas"}', values: 1x3 0x4400}
      - {series: 'archive_pipeline_verify_partitions{state="faulty"}', values: 2x4400}
      - {series: 'archive_pipeline_verify_partitions{state="never_verified"}', values: 1x4400}
      - {series: archive_pipeline_verify_oldest_age_seconds, values: 0+300x4400}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - &stale {labels: '{alertname="ArchivePipelineMetricsStale"}', value: 1}
          - &down {labels: '{alertname="ArchivePipelineSourceDown", source="holds"}', value: 1}
          - &failed {labels: '{alertname="ArchivePipelineOperationFailed", operation="broken"}', value: 1}
          - &waiting {labels: '{alertname="ArchivePipelineWaitingLong", reason="wal"}', value: 1}
          - &faults {labels: '{alertname="ArchivePipelineVerifyFoundFaults"}', value: 1}
      - expr: *firing
        eval_time: 15d1h
        exp_samples:
          - *stale
          - *down
          - *failed
          - *waiting
          - *faults
          - {labels: '{alertname="ArchivePipelineOperationOverdue", operation="late"}', value: 1}
          - {labels: '{alertname="ArchivePipelineOperationNeverSucceeded", operation="new"}', value: 1}
          - {labels: '{alertname="ArchivePipelineVerifyOld"}', value: 1}
          - {labels: '{alertname="ArchivePipelineNeverVerified"}', value: 1}

  - name: during a pause nothing is overdue, and only one with no end is forgotten
    interval: 5m
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0+300x400}
      - {series: 'archive_pipeline_paused{instance="endless"}', values: 1x400}
      - {series: 'archive_pipeline_paused{instance="planned"}', values: 1x400}
      - {series: 'archive_pipeline_paused_until_timestamp_seconds{instance="planned"}', values: 999999x400}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{instance="planned", operation="late"}', values: 1x400}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="ArchivePipelinePauseForgotten", instance="endless"}', value: 1}
