"""The true labels of a file's rows."""

import unicodedata
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from shoal.decoding.field_reader import FieldReader
from shoal.decoding.values import parse_document
from shoal.errors import InputError
from shoal.numeric.arrays import BoolArray, IntArray

UNLABELED = -2


class GroundTruth:
    """Encodes class labels as integers in order of first appearance. Noise is -1."""

    def __init__(
        self, field_name: str, noise_labels: Collection[str], normal_labels: Collection[str]
    ) -> None:
        self.field_name = field_name
        self.normal_labels = normal_labels
        self.codes = dict.fromkeys(noise_labels, -1)
        self.has_read_rows = False
        self._reader = FieldReader(field_name, parse_document)

    def read_classes(self, values: Sequence[bytes]) -> tuple[IntArray, BoolArray]:
        """Return the class code of each accepted record, and whether it is an anomaly."""
        labels = list(map(_normalize_label, self._reader.read_column(values)))
        if values and not self.has_read_rows and not any(labels):
            raise InputError(self._describe_missing_field(values[0]))
        self.has_read_rows = self.has_read_rows or bool(values)
        codes = [
            self.codes.setdefault(label, len(self.codes)) if label else UNLABELED
            for label in labels
        ]
        classes = np.array(codes, np.int64)
        is_abnormal = np.array([label not in self.normal_labels for label in labels], np.bool_)
        return classes, is_abnormal if self.normal_labels else classes == -1

    def check_normal_labels(self) -> None:
        for label in self.normal_labels:
            if label not in self.codes:
                known_labels = [name for name, code in self.codes.items() if code >= 0][:8]
                raise InputError(
                    f"no row is labeled {label!r}; --normal takes one of {known_labels}"
                )

    def _describe_missing_field(self, document: bytes) -> str:
        names = list(parse_document(document))
        suggestions = get_close_matches(self.field_name, names) or names[-8:]
        return (
            f"the first rows have no labels in {self.field_name!r};"
            f" try --label with one of {suggestions}"
        )


def _normalize_label(label: Any) -> str:
    """Return `label` as a user would type it, so that 1, 1.0 and "1" are one class."""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if label is None or isinstance(label, str):
        return " ".join(unicodedata.normalize("NFC", label or "").split())
    return str(label).lower()
