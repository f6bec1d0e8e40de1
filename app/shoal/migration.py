"""Upgrades stored state that an earlier release wrote.

Each stored part (an engine, a layout, a journal record) has a version of its own, under the key
`format`, and declares a `StateFormat` in the module that reads it:

    _FORMAT = StateFormat("the stored clock", [_add_source_offsets])

    def to_state(self): return _FORMAT.add_version({...})
    def from_state(cls, state): state = _FORMAT.upgrade_state(state); ...

A parent passes each child's state down unread, so it needs no knowledge of the child's versions,
and a part is upgraded wherever it is stored: in a checkpoint, a snapshot or a saved model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shoal.errors import NewerFormatError, StateError

type Migration = Callable[[dict[str, Any]], dict[str, Any]]

_VERSION_KEY = "format"


@dataclass(frozen=True)
class StateFormat:
    """The versions of one stored part. `migrations[0]` converts version 1 to 2, and so on.

    A migration may modify the dict that it receives, which is a shallow copy. Migrations are only
    ever appended, and each uses literals, not constants that a later release may change.
    """

    subject: str  # names the part in errors
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def add_version(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Return `state` marked with the current version. Version 1 has no mark."""
        return {_VERSION_KEY: self.version, **state} if self.migrations else dict(state)

    def upgrade_state(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Return `state` converted to the current version, without the version mark."""
        upgraded = dict(state)
        version = upgraded.pop(_VERSION_KEY, 1)
        if type(version) is not int or version < 1:
            raise StateError(f"{self.subject} is corrupt: its format is not a positive integer")
        if version > self.version:
            raise NewerFormatError(self.subject, version, self.version)
        try:
            for migrate in self.migrations[version - 1 :]:
                upgraded = migrate(upgraded)
        except (LookupError, TypeError, ValueError) as error:
            raise StateError(
                f"{self.subject} is corrupt: cannot upgrade it from format {version}: {error!r}"
            ) from error
        return upgraded
