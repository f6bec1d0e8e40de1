"""Algorithm versions of fixtures, `shoal fixture update`, and the omission of earlier text."""

import gzip
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from shoal.cli.main import main
from shoal.errors import ShoalError
from shoal.pipeline.pipeline import ALGORITHM_VERSION
from shoal.testing import Fixture, assert_matches, load_fixture
from tests.compatibility.write_fixtures import FIXTURE_DIRECTORY
from tests.support.memory_deployment import MemoryDeployment
from tests.testing.export import export_fixture

FORMAT_1_BLOB = gzip.decompress((FIXTURE_DIRECTORY / "format-1/sknn.export.gz").read_bytes())


@pytest.fixture
def outdated_path(tmp_path):
    """A fixture of the previous algorithm version, which emitted one more assignment."""
    fixture = Fixture.from_bytes(FORMAT_1_BLOB)
    fixture.update_expected()
    fixture.algorithm_version = ALGORITHM_VERSION - 1
    fixture.expected.assignments.append({})
    fixture.save(path := tmp_path / "old.shoal")
    return path


def run_update(*paths):
    return CliRunner().invoke(main, ["fixture", "update", *map(str, paths)])


def test_fixture_of_format_1_has_algorithm_version_1():
    assert Fixture.from_bytes(FORMAT_1_BLOB).algorithm_version == 1


def test_assert_matches_with_other_algorithm_version_names_version_and_command(outdated_path):
    fixture = load_fixture(outdated_path)
    results, message = fixture.run(), "items, not .* algorithm version differs.*fixture update"
    with pytest.raises(AssertionError, match=message):
        assert_matches(results, fixture.expected)
    with pytest.raises(AssertionError, match=message):
        assert_matches(results.assignments, fixture.expected.assignments)
    assert_matches(results.events, fixture.expected.events)


def test_fixture_update_rewrites_expected_output_and_version_once(outdated_path):
    outdated_path.chmod(0o600)
    assert "Updated" in run_update(outdated_path).output
    fixture = load_fixture(outdated_path)
    assert fixture.algorithm_version == ALGORITHM_VERSION
    assert outdated_path.stat().st_mode & 0o777 == 0o600
    assert_matches(fixture.run(), fixture.expected)
    with pytest.raises(AssertionError, match=r"^results has 0 items, not \d+$"):
        assert_matches([], fixture.expected.assignments)
    assert "up to date" in run_update(outdated_path).output


def test_fixture_update_with_failing_write_keeps_original_file(outdated_path, monkeypatch):
    original, write_bytes = outdated_path.read_bytes(), Path.write_bytes

    def write_partially(path, data):
        write_bytes(path, data[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    result = run_update(outdated_path)
    assert result.exit_code == 1 and "No space left" in result.output
    assert outdated_path.read_bytes() == original
    assert list(outdated_path.parent.iterdir()) == [outdated_path]


def test_fixture_update_with_other_file_type_names_the_file(tmp_path):
    (path := tmp_path / "points.csv").write_text("x,y\n")
    result = run_update(path)
    assert result.exit_code == 1 and f"cannot update {path}" in result.output


def export_text_fixture(earlier_count):
    deployment = MemoryDeployment(copy_fields="text", fields="x,y")
    deployment.records = (
        record | {"text": f"secret-{seq}"} for seq, record in enumerate(deployment.records)
    )
    deployment.run_until_idle(earlier_count)
    return export_fixture(deployment, deployment.run_until_idle(300))


def test_omit_earlier_text_removes_only_earlier_text_and_keeps_assignments():
    def find_text_seqs(blob):
        return set(map(int, re.findall(rb"secret-(\d+)", blob)))

    fixture = export_text_fixture(300)
    assignments = fixture.expected.assignments
    assert min(find_text_seqs(fixture.to_bytes())) < 300
    fixture.omit_earlier_text()
    assert find_text_seqs(fixture.to_bytes()) == set(range(300, 600))
    assert fixture.run() == fixture.expected
    assert fixture.expected.assignments == assignments


def test_omit_earlier_text_during_schema_inference_raises():
    with pytest.raises(ShoalError, match="stored whole"):
        export_text_fixture(6).omit_earlier_text()
