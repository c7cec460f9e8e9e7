# Named operations. Each appears in Dagster's UI, and `archive-pipeline run --operation NAME` runs it.
# An operation's job is archive, unless it names verify, freeze, expire, purge or compact.
# The parameters are the flags of that command, as in `archive-pipeline run --help`, with _ in place of -.
# The UI's jobs create_operation, change_operation and remove_operation edit this file.
# After a change by hand, reload the code location in the UI.
#
# The platform's reads of a past state (lastUpdate, operationId) stay correct for the number of last days that
# data.keep.days has in backend.properties. For an earlier moment they can give a wrong answer, with no error.
# Use `archive-pipeline history --known-at` for those: see docs/history.md.

operations:
  # Reports what would be archived, and writes nothing.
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
      # Stop cleanly at the end. The next run continues from there.
      window: 01:00-05:00
      # Revisions that an etalon keeps live. More stay if a read needs them.
      keep_single_period: 10
      keep_multi_period: 10
      # registries: person,org
      # max_revisions_per_second: 5000

  # Checks the archive. What does not fit into the window is checked first the next week.
  weekly-verify:
    job: verify
    cron: "0 6 * * sun"
    timezone: UTC
    parameters:
      window: 06:00-10:00

  # Moves older archived revisions to Parquet files. It requires data.cold.url.
  # monthly-freeze:
  #   job: freeze
  #   cron: "0 6 1 * *"
  #   parameters:
  #     older_than_days: 90

  # Erases, with no further question, the archived revisions that no read of the last keep_days needs.
  # retention:
  #   job: expire
  #   erase_for_good: history older than 1825 days
  #   cron: "0 12 1 * *"
  #   parameters:
  #     keep_days: 1825
  # The parameter `registries: person` would narrow it to one registry. The line must then read
  # `erase_for_good: history of registries person older than 1825 days`.

  # Erases, with no further question, the archived revisions of the records that were wiped in the platform.
  # If too many seem wiped, it is refused and erases nothing.
  # weekly-purge:
  #   job: purge
  #   erase_for_good: history of wiped records
  #   cron: "0 12 * * sat"

  # Returns the space that archiving freed to the file system.
  # monthly-compact:
  #   job: compact
  #   cron: "0 6 * * sat#1"
  #   parameters:
  #     max_minutes: 240
