import re
from importlib.resources import files

import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.execution.operations_file import NamedOperation, find_operation, load_operations
from archive_pipeline.execution.registry import schedulable_jobs
from archive_pipeline.settings.parameters import Parameters

NIGHTLY = """\
# Каждую ночь
operations:
  nightly:
    cron: "0 1 * * *"
    timezone: Europe/Moscow
    growth_revisions: 100000   # the threshold

    parameters:
      keep_single_period: 3
      shards: 0,4-5
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        (tmp_path / "operations.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_operations(tmp_path / "backend.properties")

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        NIGHTLY,
        NIGHTLY.replace("\n", "\r\n").encode("utf-8-sig"),
        NIGHTLY.encode("cp1251"),
        NIGHTLY.replace(" ", "\xa0"),
        NIGHTLY.replace(": ", ":\t").replace("\n", "\t\n"),
        NIGHTLY.replace("    parameters:\n", "").replace("      ", "    "),
        "---\n" + NIGHTLY.replace('"', "").rstrip(),
    ],
    ids=["clean", "windows", "cp1251 comment", "pasted", "tabs", "flat", "bare"],
)
def test_the_file_reads_the_same_however_it_was_saved(load, content):
    options = {"keep_single_period": 3, "shards": (0, 4, 5)}
    assert load(content) == {
        "nightly": NamedOperation(
            "nightly", "archive", Parameters(**options), "0 1 * * *", "Europe/Moscow", 100_000
        )
    }


@pytest.mark.parametrize("content", ["", "# none yet\n", "---\n", "operations:\n", "operations: {}"])
def test_an_empty_file_has_no_operations(load, content):
    assert load(content) == {}


def test_a_missing_file_has_none_unless_it_is_misnamed(tmp_path):
    assert load_operations(tmp_path / "backend.properties") == {}
    (tmp_path / "operations.yml").write_text(NIGHTLY)
    with pytest.raises(Refusal, match="Rename it"):
        load_operations(tmp_path / "backend.properties")


def test_names_and_numbers_are_what_was_typed(load):
    operations = load(
        "operations:\n  on:\n  null:\n  010:\n    registries: [no, 010, 1:30, 2025-01-01]\n"
        "    keep_days: 010\n    operation_id: 1.10\n    vacuum: no\n    max_minutes: null"
    )
    assert list(operations) == ["on", "null", "010"]
    assert operations["010"].parameters == Parameters(
        registries=("010", "1:30", "2025-01-01", "no"), keep_days=10, operation_id="1.10", vacuum=False
    )


def test_an_operation_can_build_on_another(load):
    operations = load("operations:\n  a: &a {shards: 1, keep_days: 2}\n  b: {<<: *a, keep_days: 3}")
    assert operations["b"].parameters == Parameters(shards=(1,), keep_days=3)


def test_a_window_without_a_zone_takes_the_operations(load):
    operations = load(
        "operations:\n  a: {timezone: Asia/Omsk, window: 1:00-5:00}\n"
        "  b: {timezone: Asia/Omsk, window: 1:00-5:00 UTC}\n"
        "  c: {timezone: asia/omsk, window: 1:00-5:00}\n"
        "  d: {cron: 0 1 * * *, window: 1:00-5:00}\n"
        "  e: {window: 1:00-5:00}"
    )
    zones = [one.parameters.window.removeprefix("1:00-5:00").strip() for one in operations.values()]
    assert zones == ["Asia/Omsk", "UTC", "Asia/Omsk", "UTC", ""]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("period: 3", "period: 1:30", "'nightly': keep_single_period: .* whole number"),
        ("period: 3", "periods: 3", "'nightly': 'keep_single_periods' .* Did you mean keep_single_period"),
        ("0,4-5", "", "'nightly': shards: it is empty"),
        ("0,4-5", "null", "'nightly': shards: it is empty"),
        ("shards: 0,4-5", "keep_days:", "'nightly': keep_days: .* not empty"),
        ("shards: 0,4-5", "keep_single_period: 4", "line 10: keep_single_period is given twice"),
        ("  shards: 0,4-5", "keep_single_period: 4", "both under parameters and outside it"),
        ("shards: 0,4-5", "cron: 0 2 * * *", "Indent it less"),
        ("      shards", "\tshards", "line 10: .* not tabs"),
        ("shards: 0,4-5", "[a]: 1", "line 10: a key must be"),
        ("0,4-5", "[0,4-5", "line 11"),
        ("0,4-5", "0\n---\noperations:", "line 11: expected a single document"),
        ("0,4-5", "\0", "UTF-8"),
        ("    parameters", "  parameters", "'parameters': .* Indent it under one"),
        ("cron:", "crom:", "'nightly': 'crom' .* Did you mean cron"),
        ('"0 1 * * *"', "*/5 * * * *", "line 4: .* in quotes"),
        ('"0 1 * * *"', "", "'nightly': cron: give it one value"),
        ("0 1 *", "0 25 *", "'nightly': cron: '25' is not a valid hour"),
        ("Moscow", "Moskow", "'nightly': timezone: .* Did you mean Europe/Moscow"),
        ("100000", "100,000", "'nightly': growth_revisions: "),
        ("100000", "0", "'nightly': growth_revisions: "),
        ("nightly", "ночь", "Latin letters"),
        ("  nightly:", "  a-b:\n  a_b:", "'a_b': Dagster can't distinguish it from a-b"),
        ("  nightly:", "  - nightly:", "operations must contain"),
        ("operations:", "operation:", "'operation' at the top"),
    ],
)
def test_a_mistake_names_its_place(load, old, new, cause):
    with pytest.raises(Refusal, match=cause):
        load(NIGHTLY.replace(old, new))


def test_a_value_in_another_encoding_is_refused(load):
    with pytest.raises(Refusal, match=r"line 11: .* UTF-8"):
        load((NIGHTLY + "      operation_id: ночь").encode("cp1251"))


def test_an_operation_is_found_by_name(load, tmp_path):
    properties = tmp_path / "backend.properties"
    assert load(NIGHTLY)["nightly"] == find_operation(properties, "nightly")
    with pytest.raises(Refusal, match="Did you mean nightly"):
        find_operation(properties, "nigthly")


RETENTION = """\
operations:
  retention:
    job: expire
    erase_for_good: history older than 365 days
    cron: "0 3 * * 0"
    parameters:
      keep_days: 365
      window: 03:00-05:00
"""


def test_each_job_takes_its_commands_options(load):
    operations = load(
        RETENTION + "  cold: {job: Freeze, older_than_days: 0, shards: 1-2}\n"
        "  proof: {job: verify, max_minutes: 90}\n"
        "  shrink: {job: compact, parameters: {allow_locks: no, allow_standby_conflicts: yes}}\n"
        "  plain: {job: archive, keep_days: 1}"
    )
    assert [(each.job, each.values) for each in operations.values()] == [
        ("expire", {"keep_days": 365, "window": "03:00-05:00 UTC"}),
        ("freeze", {"older_than_days": 0, "shards": (1, 2)}),
        ("verify", {"max_minutes": 90}),
        ("compact", {"allow_locks": False, "allow_standby_conflicts": True}),
        ("archive", {"keep_days": 1}),
    ]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("job: restore", f"job: it must be one of {', '.join(schedulable_jobs())}, not 'restore'"),
        ("job: purge", "The file must say so.*\n +erase_for_good: history of wiped records"),
        ("job: purge, erase_for_good: history older than 3 days", "says 'history older than 3 days' instead"),
        ("job: purge, confirm_mass_wipe: true", "confirm_mass_wipe is only for a purge that a person starts"),
        ("job: purge, parameters: {external_id: CRM-1}", "external_id is only for a purge that a person"),
        ("job: ", "job: .* not empty"),
        ("job: null", "job: .* not empty"),
        ("job: [verify]", "job: it must be one of"),
        ("parameters: {job: verify}", "job belongs at the same level as parameters"),
        ("jobs: verify", "Did you mean job"),
        (
            "job: verify, keep_days: 3",
            "keep_days is an option of the job archive or expire, and .* is verify",
        ),
        ("job: verify, dry_run: yes", "dry_run is an option of the job"),
        ("older_than_days: 3", "older_than_days is an option of the job freeze, and .* is archive"),
        ("job: freeze", "older_than_days is required"),
        ("job: freeze, older_than_days: null", "older_than_days is required"),
        ("job: freeze, older_than_days: -1", "older_than_days: it must be greater than or equal to 0"),
        ("job: freeze, older_than_days: 1.000", "older_than_days: it must be a whole number"),
        ("job: freeze, parameters: {older_then_days: 1}", "Did you mean older_than_days"),
        ("job: compact, allow_locks: maybe", "allow_locks: it must be true or false"),
        ("job: compact, shards: ", "shards: it is empty"),
        ("job: compact, growth_revisions: 5", "only for the job archive"),
        ("job: expire, erase_for_good: history older than 3 days", "keep_days is required"),
        ("keep_days: 3, erase_for_good: history older than 3 days", "belongs to the job expire"),
    ],
)
def test_a_mistake_about_the_job_names_its_cause(load, body, cause):
    with pytest.raises(Refusal, match=f"operation 'a': .*{cause}"):
        load(f"operations:\n  a: {{{body}}}")


@pytest.mark.parametrize("words", [None, "true", "null", "history older than 3650 days"])
def test_an_erasure_needs_the_line_that_its_refusal_shows(load, words):
    line = "erase_for_good: history older than 365 days"
    with pytest.raises(Refusal) as refusal:
        load(RETENTION.replace(line, f"erase_for_good: {words}" if words else ""))
    assert str(refusal.value).splitlines()[-1] == f"    {line}"


def test_an_override_may_keep_more_history_but_never_less(load):
    retention = load(RETENTION)["retention"]
    retention.check_overrides({"keep_days": "366"})
    for days, cause in ((364, "would erase more than operations.yaml confirms"), (None, "is required")):
        with pytest.raises(Refusal, match=cause):
            retention.check_overrides({"keep_days": days})


def test_no_override_of_a_purge_selects_or_confirms_a_mass_wipe(load):
    purge = load("operations:\n  a: {job: purge, erase_for_good: history of wiped records}")["a"]
    purge.check_overrides({"dry_run": True, "max_minutes": 5})
    for name in ("confirm_mass_wipe", "etalons", "external_id", "shards", "registries"):
        with pytest.raises(Refusal, match=f"{name}'? is (not a parameter|an option of the job)"):
            purge.check_overrides({name: "1"})


def test_the_templates_examples_load_once_uncommented(load):
    text = (files("archive_pipeline.cli.commands") / "templates/operations.yaml").read_text("utf-8")
    operations = load(re.sub(r"(?m)^  # (?=  |[a-z-]+:$)", "  ", text))
    assert {each.job for each in operations.values()} == set(schedulable_jobs())
