"""`python -m bench.decoding`: the overhead of the pipeline and `Clusterer` beyond the model.

Results are CPU microseconds per record.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson

from shoal import Clusterer
from shoal.decoding.batch import Batch
from shoal.model.model import Model
from shoal.numeric.arrays import FloatArray
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings

BATCH_SIZE = 2000
START_MS = 1_800_000_000_000
_REPEAT_COUNT = 9


class ModelTimer:
    """Patches `Model.update` to accumulate its CPU time, which is subtracted from a total."""

    def __init__(self) -> None:
        self.model_s = 0.0
        update = Model.update

        def timed_update(*arguments: Any) -> Any:
            start = time.process_time()
            result = update(*arguments)
            self.model_s += time.process_time() - start
            return result

        Model.update = timed_update  # type: ignore[method-assign, assignment]

    def measure_overhead_us(self, function: Callable[[], object], record_count: int) -> float:
        """Return the median CPU time per record that `function` spends outside the model."""
        overheads_s = []
        for _ in range(_REPEAT_COUNT):
            initial_model_s, start = self.model_s, time.process_time()
            function()
            overheads_s.append(time.process_time() - start - (self.model_s - initial_model_s))
        return float(np.median(overheads_s)) / record_count * 1e6


def generate_cases(points: FloatArray) -> Iterator[tuple[str, dict[str, str], list[bytes]]]:
    """Yield (title, settings, encoded values) for each encoding of `points`."""
    rows, names = points.round(6).tolist(), [f"x{column}" for column in range(points.shape[1])]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    yield "array", {}, [orjson.dumps({"vector": row}) for row in rows]
    yield "array, 17 digits", {}, [orjson.dumps({"vector": row}) for row in points.tolist()]
    yield "named", {}, list(map(orjson.dumps, records))
    timed_records = [{"id": f"r{row}", "at": START_MS + row} | r for row, r in enumerate(records)]
    yield "named, id and time", {"time_field": "at"}, list(map(orjson.dumps, timed_records))
    yield "float32", {"format": "float32"}, [row.astype("<f4").tobytes() for row in points]


def measure_case(
    timer: ModelTimer, settings: dict[str, str], values: list[bytes]
) -> tuple[float, float]:
    """Return the pipeline's overhead, and the cost of `orjson.loads` (NaN if not JSON)."""
    pipeline = Pipeline(PipelineSettings.model_validate(settings))
    timestamps = START_MS + np.arange(BATCH_SIZE)

    def process_values() -> None:
        batch = Batch.from_values(values, pipeline.read_times(values, timestamps))
        assert len(pipeline.process_batch(batch).assignments) == BATCH_SIZE

    def parse_values() -> None:
        for value in values:
            orjson.loads(value)

    process_values()
    pipeline_us = timer.measure_overhead_us(process_values, BATCH_SIZE)
    if "format" in settings:
        return pipeline_us, np.nan
    return pipeline_us, timer.measure_overhead_us(parse_values, BATCH_SIZE)


def main() -> None:
    timer, rng = ModelTimer(), np.random.default_rng(0)
    print(f"{'':28}{'beyond the model':>18}{'orjson.loads alone':>20}")
    for dims in (2, 34, 384):
        points = rng.normal(size=(BATCH_SIZE, dims)) + 10 * rng.integers(-2, 3, (BATCH_SIZE, 1))
        for title, settings, values in generate_cases(points):
            pipeline_us, parsing_us = measure_case(timer, settings, values)
            print(f"{f'{dims}-d {title}':28}{pipeline_us:18.2f}{parsing_us:20.2f}")
        clusterer = Clusterer()
        clusterer.update(points)
        overhead_us = timer.measure_overhead_us(partial(clusterer.update, points[:500]), 500)
        print(f"{f'{dims}-d Clusterer, 500 rows':28}{overhead_us:18.3f}")


if __name__ == "__main__":
    main()
