import gzip
import os
import pty
import subprocess
import sys

import numpy as np
import orjson
import pytest
from click.testing import CliRunner
from matplotlib.image import imread
from sklearn.metrics import adjusted_rand_score

from shoal import Clusterer
from shoal.cli.main import main

SHOAL_COMMAND = (sys.executable, "-m", "shoal")


def run_shoal(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_cluster(*arguments):
    result = run_shoal("cluster", *arguments)
    assert result.exit_code == 0, result.stderr
    return [orjson.loads(line) for line in result.stdout.splitlines()]


def get_cluster_ids(outcomes):
    return [-1 if outcome["cluster"] is None else outcome["cluster"] for outcome in outcomes]


def test_cluster_command_matches_clusterer_labels_and_events(
    write_blobs_csv, tmp_path, monkeypatch
):
    path, _ = write_blobs_csv(3000)
    monkeypatch.setattr("shoal.files.source.BLOCK_BYTES", 5000)
    outcomes = run_cluster(path, "--events", tmp_path / "events")
    expected = Clusterer().update(np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1)))
    assert get_cluster_ids(outcomes) == expected.cluster.tolist()
    assert [outcome["offset"] for outcome in outcomes] == list(range(3000))
    events = map(orjson.loads, (tmp_path / "events").read_text().splitlines())
    assert [(event["type"], event["seq"]) for event in events] == [
        (event["type"], event["seq"]) for event in expected.events
    ]
    assert expected.events


def test_labels_of_long_file_do_not_depend_on_later_rows(write_blobs_csv):
    path, _ = write_blobs_csv(2500)
    outcomes = run_cluster(path)
    path.write_text("\n".join(path.read_text().splitlines()[:1001]))
    assert outcomes[0]["status"] == "warming"
    assert outcomes[:1000] == run_cluster(path)


@pytest.mark.parametrize(("count", "flags"), [(150, ()), (2000, ("--final",))])
def test_short_file_or_final_flag_uses_final_model(write_blobs_csv, count, flags):
    path, labels = write_blobs_csv(count)
    outcomes = run_cluster(path, *flags)
    assert [outcome["seq"] for outcome in outcomes] == list(range(count))
    assert "warming" not in {outcome["status"] for outcome in outcomes}
    assert adjusted_rand_score(labels, get_cluster_ids(outcomes)) > 0.9


def test_no_final_flag_labels_short_file_on_arrival(write_blobs_csv):
    assert run_cluster(write_blobs_csv(150)[0], "--no-final")[0]["status"] == "warming"


@pytest.mark.parametrize("flag", ["--final", "--no-final"])
def test_rejected_row_keeps_its_offset_and_changes_no_other_label(write_blobs_csv, flag):
    path, _ = write_blobs_csv(300)
    baseline, lines = run_cluster(path, flag), path.read_text().splitlines()
    path.write_text("\n".join([*lines[:101], "1,oops,a", "1", *lines[101:]]))
    outcomes = run_cluster(path, flag)
    text, ragged = outcomes[100:102]
    assert (text["offset"], text["status"], text["cluster"]) == (100, "rejected", None)
    assert "field y" in text["reason"]
    assert ragged["reason"] == "line 103 has 1 cells, not 3"
    assert get_cluster_ids(outcomes[:100] + outcomes[102:]) == get_cluster_ids(baseline)


@pytest.mark.parametrize("count", [0, 1, 15, 16])
def test_tiny_file_gets_one_outcome_per_row(write_blobs_csv, count):
    assert len(run_cluster(write_blobs_csv(count)[0])) == count


def test_file_without_numbers_fails_with_rejection_reason(tmp_path):
    (path := tmp_path / "words.csv").write_text("a,b\n" + "one,two\n" * 30)
    result = run_shoal("cluster", path)
    assert result.exit_code == 1
    assert "every row was rejected" in result.stderr


def test_invalid_output_path_fails_early_and_preserves_input(write_blobs_csv, tmp_path):
    path, _ = write_blobs_csv(20)
    before = path.read_bytes()
    for flag, output, cause in [
        ("--events", path, "is the input file"),
        ("--events", tmp_path / "absent" / "events", "cannot write"),
        ("--plot", tmp_path / "plot.doc", ".png"),
    ]:
        result = run_shoal("cluster", path, flag, output)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr
    assert path.read_bytes() == before


def test_control_characters_in_column_names_are_escaped(tmp_path):
    (path := tmp_path / "a.csv").write_text("\x1b[2Jx,y\n" + "1,2\n3,5\n" * 20)
    stderr = run_shoal("cluster", path).stderr
    assert "[2Jx" in stderr
    assert "\x1b" not in stderr


def test_plot_gives_each_cluster_a_color(write_blobs_csv, tmp_path):
    path, _ = write_blobs_csv(300, r"$\broken$.csv")
    run_cluster(path, "--plot", tmp_path / "plot.png")
    pixels = imread(tmp_path / "plot.png")[::4, ::4, :3].reshape(-1, 3)
    _, areas = np.unique(pixels[np.ptp(pixels, axis=1) > 0.2], axis=0, return_counts=True)
    assert (areas > 1000).sum() == 3


def test_final_flag_rereads_gzipped_stdin_with_progress_bar(write_blobs_csv):
    path, _ = write_blobs_csv(1200)
    terminal, stderr = pty.openpty()
    process = subprocess.run(
        [*SHOAL_COMMAND, "cluster", "-", "--final"],
        input=gzip.compress(path.read_bytes()),
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"TERM": "xterm"},
        check=True,
        timeout=120,
    )
    os.close(stderr)
    assert list(map(orjson.loads, process.stdout.splitlines())) == run_cluster(path, "--final")
    with os.fdopen(terminal, "rb") as terminal_output:
        assert b"Clustering" in terminal_output.read1()


def test_compilation_is_announced_only_on_cache_miss(tmp_path):
    (script := tmp_path / "loops.py").write_text(
        "import click\n"
        "from shoal.numeric.arrays import kernel\n"
        "from shoal.cli.progress import announce_compilation\n"
        "@kernel\ndef one(): return 1\n"
        "@kernel\ndef two(): return 2\n"
        "with click.Context(click.Command('loops')): announce_compilation(print); one(); two()\n"
    )
    first, second = (subprocess.check_output([sys.executable, script], text=True) for _ in "12")
    assert (first.count("Compiling"), second) == (1, "")


@pytest.mark.parametrize("mode", ["--final", "--no-final"])
def test_cluster_with_explode_prints_one_line_per_item_in_order(tmp_path, mode):
    items = np.random.default_rng(3).normal(size=(40, 3, 2)).tolist()
    rows = [{"samples": [{"volts": x, "amps": y} for x, y in row]} for row in items]
    rows[20]["samples"][1]["volts"] = "overload"
    rows[30] = {"samples": 5}
    (path := tmp_path / "batches.jsonl").write_bytes(b"\n".join(map(orjson.dumps, rows)))
    options = "--set", "explode=samples", "--fields", "volts,amps", "--plot", tmp_path / "plot.png"
    outcomes = run_cluster(path, mode, *options)
    locations = [(outcome["offset"], outcome["item_index"]) for outcome in outcomes]
    assert locations == [
        (row, index) for row in range(40) for index in ([None] if row == 30 else range(3))
    ]
    rejected = [index for index, outcome in enumerate(outcomes) if outcome["status"] == "rejected"]
    assert [locations[index] for index in rejected] == [(20, 1), (30, None)]


def test_plot_with_explode_colors_each_item_by_its_own_cluster(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "shoal.files.plot._draw_scatter", lambda *arguments: drawn.extend(arguments[3])
    )
    points = np.random.default_rng(4).normal(size=(150, 2, 2)) + np.array([[0, 0], [30, 30]])
    rows = ({"samples": [{"x": x, "y": y} for x, y in row]} for row in points.tolist())
    (path := tmp_path / "batches.jsonl").write_bytes(b"\n".join(map(orjson.dumps, rows)))
    outcomes = run_cluster(path, "--set", "explode=samples", "--plot", tmp_path / "plot.png")
    assert drawn == get_cluster_ids(outcomes) and len(set(drawn) - {-1}) == 2
