"""Writes backend.properties for a test store."""

import javaproperties

PREFIX = "com.universe.mdm.hpe.job.archive.vistory."
ARCHIVE_DATA_SCHEMA = "com_universe_mdm_hpe_job_archive_vistory_data"
ARCHIVE_CLASSIFIER_SCHEMA = "com_universe_mdm_hpe_job_archive_vistory_classifiers"


def full_key(key):
    """`data.threads` and its like get the job's prefix. Other keys are taken as they are."""
    return PREFIX + key if key.startswith(("data.", "classifiers.")) else key


def node_list(databases):
    return ",".join(database.node(number) for number, database in enumerate(databases))


def write_properties(path, values):
    """Replace the file in one step, since a running operation rereads it. None leaves a key out."""
    lines = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in values.items()
        if value is not None
    }
    draft = path.with_suffix(".draft")
    draft.write_text(javaproperties.dumps(lines, timestamp=False), encoding="utf-8")
    draft.replace(path)
