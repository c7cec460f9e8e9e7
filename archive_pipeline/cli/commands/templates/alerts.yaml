# Prometheus alert rules for the metrics of archive-pipeline. Add this file to rule_files in prometheus.yml.
# To get the rules of a newer release, move this file away and run `archive-pipeline init` again.
#
# A metric is absent after a failed scrape, and while its source is down. That would end an alert, or restart
# its wait. So the rules take the last known value: for 12 hours if the state lasts for days, else for 5 minutes.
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
        expr: time() - last_over_time(archive_pipeline_collected_timestamp_seconds[5m]) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: The metrics were collected {{ $value | humanizeDuration }} ago. Check the job that writes them.

      - alert: ArchivePipelineSourceDown
        expr: last_over_time(archive_pipeline_up[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The source {{ $labels.source }} can't be read. `archive-pipeline status --prometheus` says why on stderr.

      - alert: ArchivePipelineOperationFailed
        expr: >-
          last_over_time(archive_pipeline_operation_last_failed[5m]) == 1
          and last_over_time(archive_pipeline_operation_running[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last execution of {{ $labels.operation }} failed. `archive-pipeline status` has the cause.

      # A verification may need several windows for the whole archive, so its own rules below check it.
      - alert: ArchivePipelineOperationOverdue
        expr: >-
          time() - (last_over_time(archive_pipeline_operation_due_timestamp_seconds{mode!="verify"}[5m]) > 0) > 12 * 3600
          unless on (job, instance) last_over_time(archive_pipeline_paused[12h]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} was due {{ $value | humanizeDuration }} ago, and has not completed since."

      # If the metric is absent though both its sources are up, the operation or its cron was removed.
      - alert: ArchivePipelineOperationNeverSucceeded
        expr: >-
          archive_pipeline_operation_due_timestamp_seconds{mode!="verify"} == 0
          or (
            last_over_time(archive_pipeline_operation_due_timestamp_seconds{mode!="verify"}[12h]) == 0
            unless on (job, instance) min by (job, instance) (archive_pipeline_up{source=~"journal|operations_file"}) == 1
          )
        for: 36h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} has a cron, and has never completed. Check that its schedule is on."

      # The other reasons are limits that you chose, or a pause.
      - alert: ArchivePipelineWaitingLong
        expr: last_over_time(archive_pipeline_executions_waiting{reason!~"pause|rate|load|slots"}[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "An execution has been waiting for 30 minutes. The reason: {{ $labels.reason }}."

      - alert: ArchivePipelinePauseForgotten
        expr: last_over_time(archive_pipeline_paused[12h]) == 1 unless archive_pipeline_paused_until_timestamp_seconds
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: All operations have been paused for a day, and the pause has no end.

      - alert: ArchivePipelineVerifyFoundFaults
        expr: last_over_time(archive_pipeline_verify_partitions{state="faulty"}[12h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Verify found faults in {{ $value }} partitions of the archive.

      - alert: ArchivePipelineVerifyOld
        expr: last_over_time(archive_pipeline_verify_oldest_age_seconds[12h]) > 15 * 86400
        labels: {severity: warning}
        annotations:
          summary: A partition of the archive was last verified {{ $value | humanizeDuration }} ago.

      - alert: ArchivePipelineNeverVerified
        expr: last_over_time(archive_pipeline_verify_partitions{state="never_verified"}[12h]) > 0
        for: 15d
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of the archive have never been verified."

      # Those on hold must stay. A purge that is still at work has a day to finish.
      - alert: ArchivePipelineWipedRecords
        expr: sum without (kind) (last_over_time(archive_pipeline_wiped_records{state="erasable"}[12h])) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: The archive still has the history of {{ $value }} wiped records, relations and classifications. `archive-pipeline purge` lists them.
