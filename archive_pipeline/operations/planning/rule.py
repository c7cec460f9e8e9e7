"""The rule as an operation's parameters set it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from archive_pipeline.settings.parameters import Parameters
from archive_pipeline.timeline import Policy, to_microseconds

RULE_PARAMETERS = (
    "keep_single_period",
    "keep_multi_period",
    "skip_single_period",
    "skip_multi_period",
    "keep_days",
)


@dataclass(frozen=True)
class Rule:
    policy: Policy
    recent_since: int | None

    @classmethod
    def of(cls, parameters: Parameters, start: datetime) -> "Rule":
        policy = Policy(
            parameters.keep_single_period,
            parameters.keep_multi_period,
            parameters.skip_single_period,
            parameters.skip_multi_period,
        )
        days = parameters.keep_days
        return cls(policy, None if days is None else to_microseconds(start - timedelta(days=days)))

    @property
    def always_kept(self) -> int:
        """An etalon with no more revisions than this loses none."""
        policy = self.policy
        keeps = [
            (policy.keep_single_period, policy.skip_single_period),
            (policy.keep_multi_period, policy.skip_multi_period),
        ]
        return max(1, min(keep for keep, skipped in keeps if not skipped))
