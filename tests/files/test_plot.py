import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from shoal.cli.main import main


@pytest.mark.parametrize("longitude", [10, 180])
def test_plot_with_geo_metric_has_longitude_across_and_latitude_up(
    tmp_path, monkeypatch, longitude
):
    positions = np.random.default_rng(0).normal((60, longitude), (0.1, 0.5), (200, 2))
    rows = np.column_stack([positions[:, 0], (positions[:, 1] + 180) % 360 - 180])
    np.savetxt(path := tmp_path / "in.csv", rows, delimiter=",", header="lat,lon", comments="")
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    arguments = ["cluster", str(path), "--set", "metric=geo", "--plot", str(tmp_path / "map.png")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    axes = figures[0].axes[0]
    drawn = np.vstack([collection.get_offsets() for collection in axes.collections])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("lon (°)", "lat (°)")
    np.testing.assert_allclose(np.sort(drawn, 0), np.sort(positions[:, ::-1], 0), atol=1e-4)
    assert axes.get_aspect() == pytest.approx(2, abs=0.02)
