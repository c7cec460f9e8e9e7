"""What to do about the faults that both `verify` and `restore` find."""

NEEDED_CAUSES = (
    "There are two possible causes. If someone deleted or changed the live revisions that covered them, "
    "bring them back with `archive-pipeline restore --etalon ID --repair`. If the live store was recovered "
    "to an earlier moment, they are edits that the recovery undid, and restoring them would make those "
    "current again."
)
DAMAGED_REMEDY = (
    "Someone changed them in the archive: get them from a backup of it. If that was done on purpose, set "
    "their archive_checksum to 0."
)
