"""Fields of run config that are no operation parameters, and that several jobs have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dagster import Array, Field, Noneable, ScalarUnion

from archive_pipeline.archive.execution import Launch
from archive_pipeline.defs.step import Step
from archive_pipeline.errors import NOTHING_CHANGED, Refusal

ETALONS = ScalarUnion(str, Array(str))
REASON = Field(Noneable(str), default_value=None, description="Why, for the journal.")


def etalons_in(config: Mapping[str, Any]) -> list[str]:
    """An emptied list must not widen the selection."""
    if "etalons" not in config:
        return []
    if not (given := config["etalons"]):
        raise Refusal(f"etalons: it is empty. List some ids, or leave it out.\n{NOTHING_CHANGED}")
    return [given] if isinstance(given, str) else list(given)


def launch_with_reason(step: Step, config: Mapping[str, Any]) -> Launch:
    return replace(step.launch, reason=config["reason"] or step.launch.reason)
