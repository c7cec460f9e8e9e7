# For `promtool test rules`. A case lists all the alerts that fire, so it also shows that the others do not.
rule_files: [../../../archive_pipeline/cli/commands/templates/alerts.yaml]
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
    interval: 1h
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0x361}
      - {series: 'archive_pipeline_up{source="journal"}', values: 1x361}
      - {series: 'archive_pipeline_up{source="holds"}', values: 0x361}
      - {series: archive_pipeline_paused, values: 0x361}
      - {series: 'archive_pipeline_operation_last_failed{operation="broken"}', values: 1x361}
      - {series: 'archive_pipeline_operation_running{operation="broken"}', values: 0x361}
      - {series: 'archive_pipeline_operation_last_failed{operation="again"}', values: 1x361}
      - {series: 'archive_pipeline_operation_running{operation="again"}', values: 1x361}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="late"}', values: 3600x361}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="new"}', values: 0x361}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="good"}', values: 3600+3600x361}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="weekly", mode="verify"}', values: 0x361}
      - {series: 'archive_pipeline_executions_waiting{reason="wal"}', values: 1x361}
      - {series: 'archive_pipeline_executions_waiting{reason="load"}', values: 1x361}
      - {series: 'archive_pipeline_executions_waiting{reason="replicas"}', values: 1 0x360}
      - {series: 'archive_pipeline_verify_partitions{state="faulty"}', values: 2x361}
      - {series: 'archive_pipeline_verify_partitions{state="never_verified"}', values: 1x361}
      - {series: archive_pipeline_verify_oldest_age_seconds, values: 0+3600x361}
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

  # A failed scrape gives `stale`, and so does a source that is down. `_` is a time with no sample.
  - name: a gap of hours restarts no long wait, and ends no alert about the archive
    interval: 1h
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0+3600x360}
      - {series: 'archive_pipeline_verify_partitions{state="never_verified"}', values: 1x99 stale _x10 1x249}
      - {series: 'archive_pipeline_verify_partitions{state="faulty"}', values: 1x349 stale}
      - {series: archive_pipeline_verify_oldest_age_seconds, values: 9999999x349 stale}
      - {series: archive_pipeline_paused, values: 1x9 stale _x5 1x20 0}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="new"}', values: 0x9 stale _x5 0x20}
      - {series: 'archive_pipeline_up{source="journal"}', values: 1x9 stale _x2 0x2 1x344}
      - {series: 'archive_pipeline_up{source="operations_file"}', values: 1x9 stale _x2 1x347}
      - {series: 'archive_pipeline_wiped_records{kind="record", state="erasable"}', values: 2x9 stale _x5 2x20 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 24h
        exp_samples:
          - *faults
          - &old {labels: '{alertname="ArchivePipelineVerifyOld"}', value: 1}
          - &forgotten {labels: '{alertname="ArchivePipelinePauseForgotten"}', value: 1}
          - &wiped {labels: '{alertname="ArchivePipelineWipedRecords"}', value: 1}
      - expr: *firing
        eval_time: 36h
        exp_samples:
          - *faults
          - *old
          - *forgotten
          - *wiped
          - {labels: '{alertname="ArchivePipelineOperationNeverSucceeded", operation="new"}', value: 1}
      - expr: *firing
        eval_time: 15d
        exp_samples:
          - *faults
          - *old
          - {labels: '{alertname="ArchivePipelineNeverVerified"}', value: 1}

  - name: a failed scrape ends no other alert
    interval: 1m
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0x779 stale}
      - {series: 'archive_pipeline_up{source="holds"}', values: 0x779 stale}
      - {series: 'archive_pipeline_operation_last_failed{operation="broken"}', values: 1x779 stale}
      - {series: 'archive_pipeline_operation_running{operation="broken"}', values: 0x779 stale}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="late"}', values: 1x779 stale}
      - {series: 'archive_pipeline_executions_waiting{reason="wal"}', values: 1x779 stale}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{instance="paused", operation="excused"}', values: 1x780}
      - {series: 'archive_pipeline_paused{instance="paused"}', values: 1x700 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 13h
        exp_samples:
          - *stale
          - *down
          - *failed
          - *waiting
          - {labels: '{alertname="ArchivePipelineOperationOverdue", operation="late"}', value: 1}

  - name: the last known value does not outlive a newer one, or a removed operation
    interval: 1h
    input_series:
      - {series: archive_pipeline_collected_timestamp_seconds, values: 0+3600x36}
      - {series: 'archive_pipeline_up{source="journal"}', values: 1x36}
      - {series: 'archive_pipeline_up{source="operations_file"}', values: 1x36}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="removed"}', values: 0x35 stale}
      - {series: 'archive_pipeline_operation_due_timestamp_seconds{operation="done"}', values: 0x35 999999}
      - {series: 'archive_pipeline_verify_partitions{state="faulty"}', values: 1x35 0}
      - {series: 'archive_pipeline_paused{instance="resumed"}', values: 1x35 0}
      - {series: 'archive_pipeline_paused{instance="planned"}', values: 1x29 stale}
      - {series: 'archive_pipeline_paused_until_timestamp_seconds{instance="planned"}', values: 999999x29 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 36h, exp_samples: []}

  - name: wiped records of all kinds give one alert, unless they were erased or are on hold
    interval: 1h
    input_series:
      - {series: 'archive_pipeline_wiped_records{instance="left", kind="record", state="erasable"}', values: 2x24}
      - {series: 'archive_pipeline_wiped_records{instance="left", kind="relation", state="erasable"}', values: 5x24}
      - {series: 'archive_pipeline_wiped_records{instance="purged", kind="record", state="erasable"}', values: 3x23 0}
      - {series: 'archive_pipeline_wiped_records{instance="purged", kind="record", state="erased"}', values: 1x23 4}
      - {series: 'archive_pipeline_wiped_records{instance="purged", kind="record", state="held"}', values: 1x24}
    alert_rule_test:
      - {alertname: ArchivePipelineWipedRecords, eval_time: 23h, exp_alerts: []}
      - alertname: ArchivePipelineWipedRecords
        eval_time: 24h
        exp_alerts:
          - exp_labels: {instance: left, state: erasable, severity: warning}
            exp_annotations:
              summary: The archive still has the history of 7 wiped records, relations and classifications. `archive-pipeline purge` lists them.
