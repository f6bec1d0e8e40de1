"""Settings of the worker that leave its output unchanged."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shoal.settings.base import Duration, Section
from shoal.timestamps import parse_time


def _validate_start(value: object) -> str:
    if value not in ("earliest", "latest"):
        try:
            parse_time(str(value))
        except ValueError:
            raise ValueError("give earliest, latest or a time such as 2027-01-02T15:00Z") from None
    return str(value)


class WorkerSettings(Section):
    start: Annotated[str, BeforeValidator(_validate_start)] = Field("earliest", alias="from")
    """Where a new deployment starts: `earliest`, `latest`, or a time on Kafka's timestamps."""
    tasks: Literal["single", "per_partition"] = "single"
    """`single` has one worker cluster the whole topic while the others stand by. `per_partition`
    clusters each partition apart, and spreads the partitions over the workers."""
    assignments: bool = True
    """Publish an assignment for each record. Switch it off if you want only the events."""
    commit_every: Duration = "25ms"
    """The minimum time between transactions. A backlog makes it up to 16 times as long. Both are
    limited to three quarters of `kafka.transaction.timeout.ms`, which is 45 s by default."""
    checkpoint_every: Duration = "30s"
    """The maximum time between checkpoints. A busy worker takes them sooner."""
    replay_period: Duration = "1d"
    """How far back `shoal replay --from TIME` can start. It keeps about ten checkpoints."""
    session_timeout: Duration = "6s"
    """How long a worker may send no heartbeat before another takes over."""
