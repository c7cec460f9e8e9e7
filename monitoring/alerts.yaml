# Prometheus alert rules for the metrics of archive-pipeline. See docs/monitoring.md.
groups:
  - name: archive-pipeline
    rules:
      - alert: ArchivePipelineMetricsMissing
        expr: absent(archive_pipeline_collected_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: There are no metrics of archive-pipeline, so none of its other alerts can fire.

      - alert: ArchivePipelineMetricsStale
        expr: time() - archive_pipeline_collected_timestamp_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: The metrics were collected {{ $value | humanizeDuration }} ago. Check the job that writes them.

      - alert: ArchivePipelineSourceDown
        expr: archive_pipeline_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The source {{ $labels.source }} can't be read. `archive-pipeline status --prometheus` says why on stderr.

      - alert: ArchivePipelineOperationFailed
        expr: archive_pipeline_operation_last_failed == 1 and archive_pipeline_operation_running == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last execution of {{ $labels.operation }} failed. `archive-pipeline status` has the cause.

      # A verification may need several windows for the whole archive, so its own rules below check it.
      - alert: ArchivePipelineOperationOverdue
        expr: >-
          time() - (archive_pipeline_operation_due_timestamp_seconds{mode!="verify"} > 0) > 12 * 3600
          unless on (job, instance) archive_pipeline_paused == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} was due {{ $value | humanizeDuration }} ago, and has not completed since."

      - alert: ArchivePipelineOperationNeverSucceeded
        expr: archive_pipeline_operation_due_timestamp_seconds{mode!="verify"} == 0
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} has a cron, and has never completed. Check that its schedule is on."

      # The other reasons are limits that you chose, or a pause.
      - alert: ArchivePipelineWaitingLong
        expr: archive_pipeline_executions_waiting{reason!~"pause|rate|load|slots"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "An execution has been waiting for 30 minutes. The reason: {{ $labels.reason }}."

      - alert: ArchivePipelinePauseForgotten
        expr: archive_pipeline_paused == 1 unless archive_pipeline_paused_until_timestamp_seconds
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: All operations have been paused for a day, and the pause has no end.

      - alert: ArchivePipelineVerifyFoundFaults
        expr: archive_pipeline_verify_partitions{state="faulty"} > 0
        labels: {severity: critical}
        annotations:
          summary: Verify found faults in {{ $value }} partitions of the archive.

      - alert: ArchivePipelineVerifyOld
        expr: archive_pipeline_verify_oldest_age_seconds > 15 * 86400
        labels: {severity: warning}
        annotations:
          summary: A partition of the archive was last verified {{ $value | humanizeDuration }} ago.

      - alert: ArchivePipelineNeverVerified
        expr: archive_pipeline_verify_partitions{state="never_verified"} > 0
        for: 15d
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of the archive have never been verified."
