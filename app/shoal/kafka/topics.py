"""The names of a deployment's topics, and their specifications in `topics.yaml`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field, PositiveInt, TypeAdapter

from shoal.errors import SettingsError
from shoal.settings.base import Section

TOPIC_KINDS = ("assignments", "events", "snapshots", "state", "order", "rejected")

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The file is inside the package in a wheel, and at the repository root in a checkout.
_DEFAULT_SPEC_PATHS = (
    _PACKAGE_DIRECTORY / "topics.yaml",
    _PACKAGE_DIRECTORY.parents[1] / "topics.yaml",
)


class Topics:
    def __init__(self, name: str, has_members: bool = False) -> None:
        names = tuple(f"{name}.{kind}" for kind in TOPIC_KINDS)
        self.assignments, self.events, self.snapshots, self.state, self.order, self.rejected = names
        self.members = f"{name}.members"
        self.all = (*names, self.members) if has_members else names


@dataclass(frozen=True)
class Deployment:
    """The topic metadata that a worker needs, as read by `Admin.describe_deployment`."""

    input_id: str
    input_partition_count: int
    partition_counts: dict[str, int]  # for each of Shoal's topics that exists
    topic_ids: dict[str, str] = field(default_factory=dict)  # likewise


class TopicSpec(Section):
    partitions: PositiveInt | Literal["input", "tasks"]
    required: dict[str, str] = Field(default_factory=dict)
    preferred: dict[str, str] = Field(default_factory=dict)


def load_topic_specs(
    name: str, path: Path | None = None, has_members: bool = False
) -> dict[str, TopicSpec]:
    """Return the specifications of deployment `name`, keyed by full topic name."""
    path = path or next(candidate for candidate in _DEFAULT_SPEC_PATHS if candidate.exists())
    kinds = [topic.rpartition(".")[2] for topic in Topics(name, has_members).all]
    try:
        # BaseLoader keeps every value a string, the type of Kafka's configuration values.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        specs = TypeAdapter(dict[str, TopicSpec]).validate_python(document)
        return {f"{name}.{kind}": specs[kind] for kind in kinds}
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError, ValueError, KeyError:
        raise SettingsError(
            f"{path} must describe {', '.join(kinds)} in the format of Shoal's topics.yaml"
        ) from None
