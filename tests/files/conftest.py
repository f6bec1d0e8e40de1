import orjson
import pytest

from shoal.files.reading import read_records
from shoal.files.source import ReadOptions, UnreadableRow
from tests.support.blobs import generate_blobs


@pytest.fixture
def write_blobs_csv(tmp_path):
    """A function that writes a CSV of three labeled blobs, and returns its path and the labels."""

    def write_csv(count, name="blobs.csv"):
        points, labels = generate_blobs([[0, 0], [30, 0], [0, 30]], count)
        rows = (
            f"{x:.5f},{y:.5f},kind {label}\n" for (x, y), label in zip(points, labels, strict=True)
        )
        (path := tmp_path / name).write_text("x,y,label\n" + "".join(rows))
        return path, labels

    return write_csv


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read_content(tmp_path, warnings):
    def read_content(content, name="data", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        blocks = read_records(path, ReadOptions(**options), warnings.append)
        rows = [row for block in blocks for row in block]
        return [row.reason if isinstance(row, UnreadableRow) else orjson.loads(row) for row in rows]

    return read_content
