"""Folds the members topic's writes into one last value per record, in bounded memory."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

import orjson

from shoal.model.model import Model
from shoal.pipeline.output import Output


class MemberBuffer:
    """Holds each record's value until the record has left its model's window."""

    def __init__(self) -> None:
        self._values = defaultdict[str, dict[int, bytes]](dict)  # by model, then ascending seq

    def add_output(self, output: Output) -> None:
        for value in filter(None, (record.value for record in output.members)):
            member = orjson.loads(value)
            self._values[member["model"]][member["seq"]] = value

    def pop_final_values(self, models: Mapping[str, Model]) -> list[bytes]:
        """Remove and return the values that none of `models` can still change."""
        final_values: list[bytes] = []
        for name, values in list(self._values.items()):
            seqs = takewhile(models[name].oldest_seq.__gt__, values) if name in models else values
            final_values += map(values.pop, list(seqs))
            if not values:
                del self._values[name]
        return final_values
