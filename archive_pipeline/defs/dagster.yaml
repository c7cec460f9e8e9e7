# Dagster's instance settings: put this file in the directory that DAGSTER_HOME names.
# Runs are kept in SQLite there. `archive-pipeline init` writes one that keeps them in PostgreSQL.

telemetry:
  enabled: false

concurrency:
  pools:
    # The pool archive_pipeline then keeps whole runs in the queue. Its limit follows data.threads.cluster.
    granularity: run

run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  free_slots_after_run_end_seconds: 15

retention:
  sensor:
    purge_after_days:
      skipped: 1
      failure: 30
