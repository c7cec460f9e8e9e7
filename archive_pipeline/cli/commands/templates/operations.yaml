# Named operations. Each appears in Dagster's UI, and `archive-pipeline run --operation NAME` runs it.
# The parameters are the flags of `archive-pipeline run --help`, with _ in place of -.
# After a change, reload the code location in the UI.

operations:
  # Reports what would leave, and writes nothing.
  preview:
    parameters:
      dry_run: true

  # Its schedule starts switched off: switch it on under Automation in the UI.
  nightly:
    cron: "0 1 * * *"
    # Of the cron and the window, such as Europe/Moscow.
    timezone: UTC
    # The growth sensor, once on, launches this on shards that gained more revisions than this.
    # growth_revisions: 1000000
    parameters:
      # Stop cleanly at the end. The next night goes on from there.
      window: 01:00-05:00
      # Revisions that an etalon keeps live. More stay if a read needs them.
      keep_single_period: 10
      keep_multi_period: 10
      # Keep the data readable as it stood at any moment of this many last days.
      # keep_days: 90
      # registries: person,org
      # max_revisions_per_second: 5000
