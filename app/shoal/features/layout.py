"""The mapping between a point's columns and the user's field names and units."""

import dataclasses
import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from shoal.migration import StateFormat
from shoal.numeric.arrays import BoolArray, FloatArray, IntArray
from shoal.state import State

MAX_DIMENSIONS = 8192

OTHER_CATEGORY = "(other)"  # stands for every category beyond `max_categories`
_MAX_SHORT_VECTOR_WIDTH = 8  # a vector up to this length may be a list of unrelated measurements


def _add_periods_and_sentinels(state: State) -> State:
    if "fields" in state:
        state["fields"] = [field | {"period": 0.0, "sentinels": []} for field in state["fields"]]
    return state


_FORMAT = StateFormat("the stored layout", [_add_periods_and_sentinels])


class ColumnKind(IntEnum):
    NUMBER = 0  # scaled per column
    ISOTROPIC = 1  # part of a unit vector or position; these columns share one scale
    CATEGORY = 2  # one-hot and never scaled, so different categories are at distance 1


@dataclass(frozen=True)
class Field:
    """A range of columns. A position has three (x, y and z in meters), computed from two record
    fields. A periodic field has two: a point on a circle whose circumference is the period."""

    name: str
    role: Literal["number", "vector", "position", "periodic", "category"] = "number"
    width: int = 1
    weight: float = 1.0
    fill_value: float | None = None  # replaces a missing number; None means that it is imputed
    longitude_name: str = ""  # for a position; `name` is its latitude field
    categories: list[str | None] = dataclasses.field(default_factory=list)  # in order of arrival
    period: float = 0.0
    sentinels: tuple[float, ...] = ()  # values that were detected to mean "no reading"

    @property
    def is_scalar(self) -> bool:
        """Whether the record holds this field as one number."""
        return self.role in ("number", "periodic")

    @property
    def input_width(self) -> int:
        return 1 if self.is_scalar else self.width

    @property
    def source_names(self) -> tuple[str, ...]:
        return (self.name, self.longitude_name) if self.role == "position" else (self.name,)

    def get_category(self, column: int) -> str | None:
        return self.categories[column] if column < len(self.categories) else OTHER_CATEGORY

    def to_state(self) -> State:
        return {
            "name": self.name,
            "role": self.role,
            "width": self.width,
            "weight": self.weight,
            "fill": self.fill_value,
            "longitude": self.longitude_name,
            "values": list(self.categories),
            "period": self.period,
            "sentinels": list(self.sentinels),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            name=state["name"],
            role=state["role"],
            width=state["width"],
            weight=state["weight"],
            fill_value=state["fill"],
            longitude_name=state["longitude"],
            categories=list(state["values"]),
            period=state["period"],
            sentinels=tuple(state["sentinels"]),
        )


@dataclass(frozen=True)
class Layout:
    """The fields of a point: a position first, categories last. If `fields` is empty, each
    column is a scalar field."""

    column_names: tuple[str, ...]  # one per column
    fields: tuple[Field, ...] = ()
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        if not self.fields:
            object.__setattr__(self, "fields", tuple(map(Field, self.column_names)))

    @classmethod
    def from_fields(cls, fields: list[Field], metric: str) -> Self:
        column_names = [
            field.name if field.role == "number" else f"{field.name}[{column}]"
            for field in fields
            for column in range(field.width)
        ]
        return cls(tuple(column_names), tuple(fields), metric)

    @property
    def dims(self) -> int:
        return len(self.column_names)

    @property
    def position_columns(self) -> tuple[int, ...]:
        """The x, y and z columns of the position, or an empty tuple."""
        return (0, 1, 2) if self.metric == "geo" else ()

    @cached_property
    def category_fields(self) -> list[Field]:
        return [field for field in self.fields if field.role == "category"]

    @cached_property
    def input_fields(self) -> list[Field]:
        """The scalar and vector fields to read from a record, in column order."""
        if self.metric == "geo":
            position, *other_fields = self.fields
            return [
                *map(Field, position.source_names),
                *(field for field in other_fields if field.role != "category"),
            ]
        return [field for field in self.fields if field.role != "category"]

    @cached_property
    def input_width(self) -> int:
        return sum(field.input_width for field in self.input_fields)

    @cached_property
    def is_bare_vector(self) -> bool:
        """Whether the only field is a vector whose numbers are the point."""
        return self.metric == "euclidean" and [field.role for field in self.fields] == ["vector"]

    @cached_property
    def is_measurement(self) -> BoolArray:
        """Which columns may have a unit of their own, unlike the items of a long vector."""
        is_short = [
            field.role in ("number", "vector") and field.width <= _MAX_SHORT_VECTOR_WIDTH
            for field in self.fields
        ]
        return self._repeat_per_column(is_short, np.bool_) & (self.metric != "cosine")

    @cached_property
    def periodic_columns(self) -> IntArray:
        """The two columns of each periodic field, one field per row."""
        is_periodic = [field.role == "periodic" for field in self.fields]
        return np.flatnonzero(self._repeat_per_column(is_periodic, np.bool_)).reshape(-1, 2)

    def get_columns(self, field: Field) -> IntArray:
        return np.flatnonzero(self._field_indices == self.fields.index(field))

    def find_columns(self, other: Layout) -> IntArray:
        """Return the index in `other` of each column of this layout, or -1."""
        index_by_name = {name: index for index, name in enumerate(other.column_names)}
        return np.array([index_by_name.get(name, -1) for name in self.column_names], np.int64)

    @cached_property
    def column_kinds(self) -> IntArray:
        default_kind = ColumnKind.ISOTROPIC if self.metric == "cosine" else ColumnKind.NUMBER
        kind_by_role = {"position": ColumnKind.ISOTROPIC, "category": ColumnKind.CATEGORY}
        return self._repeat_per_column(
            [kind_by_role.get(field.role, default_kind) for field in self.fields], np.int64
        )

    @cached_property
    def column_weights(self) -> FloatArray:
        """The factor applied to each column after scaling."""
        weights = self._repeat_per_column([field.weight for field in self.fields], np.float64)
        # Two categories differ in two columns.
        return np.where(self.column_kinds == ColumnKind.CATEGORY, weights * math.sqrt(0.5), weights)

    def describe_center(self, mean: FloatArray) -> dict[str, Any]:
        """Return `mean` by field name. The center of a categorical field is its most common
        value."""
        if self._has_only_default_fields:
            return dict(zip(self.column_names, mean.tolist(), strict=True))
        center: dict[str, Any] = {}
        for field, values in self._split_by_field(mean):
            if field.role == "position":
                x, y, z = values
                center[field.name] = round(math.degrees(math.atan2(z, math.hypot(x, y))), 7)
                center[field.longitude_name] = round(math.degrees(math.atan2(y, x)), 7)
            elif field.role == "periodic":
                turns = round(math.atan2(values[1], values[0]) / math.tau, 9)
                center[field.name] = turns % 1 * field.period
            elif field.role == "category":
                center[field.name] = field.get_category(values.index(max(values)))
            else:
                center[field.name] = values if field.role == "vector" else values[0]
        return center

    def describe_spread(self, deviation: FloatArray) -> dict[str, Any]:
        """Return `deviation` by field name. The spread of a position is in meters; that of a
        categorical field is the probability that two records differ."""
        if self._has_only_default_fields:
            return self.describe_center(deviation)
        spread: dict[str, Any] = {}
        for field, values in self._split_by_field(deviation):
            if field.role == "position":
                spread["metres"] = math.hypot(*values)
            elif field.role == "periodic":
                spread[field.name] = math.hypot(*values)
            elif field.role == "category":
                spread[field.name] = math.hypot(*values) ** 2
            else:
                spread[field.name] = values if field.role == "vector" else values[0]
        return spread

    def compute_radius(self, deviation: FloatArray) -> float:
        """Return the root-mean-square distance from the center, in the user's units."""
        squares = np.square(deviation[:3] if self.metric == "geo" else deviation)
        if self.category_fields and self.metric != "geo":
            squares[self.column_kinds == ColumnKind.CATEGORY] /= 2
        return math.sqrt(squares.sum())

    def find_distinctive_fields(self, contrast: FloatArray) -> list[str]:
        """Return the few fields that best distinguish a cluster. `contrast` is each column's
        signed distance from the other records, in standard deviations."""
        field_names: dict[str, None] = {}
        for column in np.argsort(-np.abs(contrast), kind="stable").tolist():
            if len(field_names) >= 3 or not abs(contrast[column]) >= 1:
                break
            field = self.fields[self._field_indices[column]]
            field_names |= dict.fromkeys(
                [self.column_names[column]] if field.role == "vector" else field.source_names
            )
        return list(field_names)

    def to_state(self) -> State:
        if self._has_only_default_fields:
            return _FORMAT.add_version({"names": self.column_names})
        fields = [field.to_state() for field in self.fields]
        return _FORMAT.add_version({"fields": fields, "metric": self.metric})

    @classmethod
    def from_state(cls, state: State) -> Self:
        state = _FORMAT.upgrade_state(state)
        if "names" in state:
            return cls(tuple(state["names"]))
        fields = [Field.from_state(field_state) for field_state in state["fields"]]
        if not 0 < sum(abs(field.width) for field in fields) <= MAX_DIMENSIONS:
            raise ValueError(f"the layout must have 1 to {MAX_DIMENSIONS} columns")
        return cls.from_fields(fields, state["metric"])

    @cached_property
    def _has_only_default_fields(self) -> bool:
        return self.metric == "euclidean" and self.fields == tuple(map(Field, self.column_names))

    @cached_property
    def _field_indices(self) -> IntArray:
        return self._repeat_per_column(list(range(len(self.fields))), np.int64)

    def _repeat_per_column[T: np.generic](self, values: list[Any], dtype: type[T]) -> NDArray[T]:
        return np.repeat(np.array(values, dtype), [field.width for field in self.fields])

    def _split_by_field(self, columns: FloatArray) -> list[tuple[Field, list[float]]]:
        values, parts, start = columns.tolist(), [], 0
        for field in self.fields:
            parts.append((field, values[start : start + field.width]))
            start += field.width
        return parts
