"""The words in which `status`, the overview and the status page describe an execution."""

from types import SimpleNamespace

import pytest

from archive_pipeline.operations.status.wording import keeps_of, selection_of
from archive_pipeline.reports.phrases import Locale

RULE = {"keep_single_period": 5, "keep_multi_period": 5, "keep_days": 30}
CLASSIFICATIONS = {"archive_records": False, "archive_relations": False, "archive_classifications": True}


def execution(mode, parameters, took=1):
    return SimpleNamespace(mode=mode, parameters=parameters, start_time=0, end_time=took)


@pytest.mark.parametrize(
    ("mode", "parameters", "selection", "keeps"),
    [
        ("archive", RULE, "all", "5 revisions, 30 days"),
        ("truncate", RULE | {"skip_multi_period": True}, "all", "single 5, multi all, 30 days"),
        ("archive", {"archive_relations": False}, "no relations", ""),
        (
            "archive",
            CLASSIFICATIONS | {"shards": [0, 1, 2], "partitions": [["a", [0, 1, 2]], ["b", [1, 2]]]},
            "classifiers a, b (shards 1-2); shards 0-2; only classifications",
            "",
        ),
        ("freeze", {"older_than_days": 0}, "all", ""),
        ("freeze", {"older_than_days": 1, "shards": [3]}, "shards 3; archived at least 1 day ago", ""),
        ("expire", {"keep_days": 0}, "history older than 0 days", ""),
        (
            "expire",
            {"keep_days": 365, "registries": ["person"], "classifiers": ["okved"]},
            "registries person; classifiers okved; history older than 365 days",
            "",
        ),
        ("verify", {"kinds": ["relation"]}, "only relations", ""),
        ("verify", {"kinds": None}, "all", ""),
        ("purge", {"etalons": []}, "all wiped", ""),
        ("restore", {"operation_id": "night"}, "operation_id night", ""),
    ],
)
def test_each_mode_shows_its_selection_and_only_a_run_keeps(mode, parameters, selection, keeps):
    described = execution(mode, parameters)
    assert (selection_of(described), keeps_of(described)) == (selection, keeps)


def test_an_execution_that_never_began_does_not_claim_everything():
    """It may have been given an external id, which the journal never has."""
    assert selection_of(execution("restore", {"etalons": []}, took=0)) == ""


def test_a_page_translates_the_words_and_leaves_the_names():
    selection = selection_of(execution("expire", {"keep_days": 365, "registries": ["{age}"]}))
    assert Locale("ru").localized(selection) == "registries {age}; история старше 365 дн."
