import orjson
import pytest
from click.testing import CliRunner

from shoal.cli.main import main


def run_evaluate(path, *options):
    arguments = ["evaluate", path, "--label", "label", *options]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def get_trials(path, *options):
    result = run_evaluate(path, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return orjson.loads(result.stdout)["engines"]


def test_evaluate_scores_each_engine_overall_and_per_block(write_blobs_csv, tmp_path):
    path, _ = write_blobs_csv(2500)
    trials = get_trials(path, "--engine", "auto,single-pass", "--plot", tmp_path / "plot.svg")
    assert list(trials) == ["auto", "single-pass"]
    for name, trial in trials.items():
        assert trial["overall"]["records"] + trial["left_out"]["warming"] == 2500
        assert [block["records"] for block in trial["blocks"]][:2] == [1000, 1000]
        assert trial["blocks"][-1]["last_row"] == 2499
        assert trial["overall"]["purity"] > 0.99
        assert name in (tmp_path / "plot.svg").read_text()


def test_evaluate_table_matches_json_scores(write_blobs_csv):
    path, _ = write_blobs_csv(1500)
    overall, table = get_trials(path)["auto"]["overall"], run_evaluate(path, "--over-time").stdout
    row = next(line.split() for line in table.splitlines() if line.startswith("auto"))
    assert row[1:3] == [f"{overall['adjusted_rand']:.3f}", f"{overall['purity']:.3f}"]
    assert "auto over time" in table


def test_evaluate_hides_label_field_from_engine(tmp_path):
    rows = "".join(f"{row % 7},{row % 11},{row % 2 * 1000}\n" for row in range(600))
    (path := tmp_path / "a.csv").write_text("x,y,kind\n" + rows)
    assert get_trials(path, "--label", "kind")["auto"]["overall"]["adjusted_rand"] < 0.1
    assert "take it out" in run_evaluate(path, "--label", "kind", "--fields", "x,kind").stderr


def test_normal_flag_makes_other_classes_anomalies(write_blobs_csv):
    overall = get_trials(write_blobs_csv(600)[0], "--normal", "kind 0")["auto"]["overall"]
    assert overall["detection_rate"] == 1
    assert overall["false_alarm_rate"] < 0.1


def test_evaluate_counts_unscored_rows_by_cause(write_blobs_csv):
    path, _ = write_blobs_csv(300)
    path.write_text(path.read_text() + "1,1,\noops,1,kind 0\n")
    assert get_trials(path)["auto"]["left_out"] == {"rejected": 1, "warming": 0, "unlabelled": 1}


def test_evaluate_reads_nested_label_beside_nan_in_unused_field(tmp_path):
    rows = (
        f'{{"x":{row % 2 * 50 + row % 7},"unused":NaN,"meta":{{"kind":{row % 2}}}}}\n'
        for row in range(200)
    )
    (path := tmp_path / "a.jsonl").write_text("".join(rows))
    overall = get_trials(path, "--label", "meta.kind")["auto"]["overall"]
    assert (overall["records"], overall["purity"]) == (200, 1)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (("--label", "lable"), "one of ['label']"),
        (("--normal", "kind 9"), "'kind 0'"),
        (("--engine", "kmeans"), "sndstream"),
    ],
)
def test_mistyped_name_error_lists_valid_names(write_blobs_csv, options, remedy):
    result = run_evaluate(write_blobs_csv(100)[0], *options)
    assert result.exit_code == 1
    assert remedy in result.stderr
