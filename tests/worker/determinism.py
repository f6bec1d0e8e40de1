"""Checks that threads and vector instruction sets do not change the output.

    python -m tests.worker.determinism [ENGINE ...]

Each variant runs in its own process, and reports the instruction sets that it used.
"""

import os
import subprocess
import sys

import faiss
import numba
import numpy as np
import orjson
from threadpoolctl import threadpool_info

from shoal.engines import ENGINES
from shoal.kafka.broker import NO_RECORDS
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings
from shoal.testing.script import build_batch
from shoal.worker.processor import OutputDigest, ProcessedBatch

_LIBRARIES_WITHOUT_AVX = {
    "FAISS_SIMD_LEVEL": "NONE",
    "FAISS_OPT_LEVEL": "generic",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
}
VARIANTS = {
    "one thread": {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    "eight threads": {"OMP_NUM_THREADS": "8", "OPENBLAS_NUM_THREADS": "8"},
    "libraries without AVX": _LIBRARIES_WITHOUT_AVX,
    "kernels without AVX too": _LIBRARIES_WITHOUT_AVX | {"NUMBA_CPU_NAME": "generic"},
}
_METRIC_BY_DIMENSIONS = {2: "euclidean", 34: "euclidean", 384: "cosine"}
_RECORD_COUNT = 2500


def _generate_records(dimensions):
    """Generate five drifting clusters, in integer arithmetic to be independent of the CPU."""
    random = np.random.default_rng(dimensions)
    centers = random.integers(-9000, 9000, (5, dimensions))
    deviations = random.integers(-400, 400, (3, _RECORD_COUNT, dimensions)).sum(axis=0)
    points = (
        centers[random.integers(5, size=_RECORD_COUNT)]
        + deviations
        + np.arange(_RECORD_COUNT)[:, None]
    )
    rows = enumerate((points / 1000).tolist())
    return [{"time": 1_700_000_000_000 + 20 * seq, "vector": vector} for seq, vector in rows]


def _build_report(engines):
    outputs, snapshots = {}, {}
    for dimensions, metric in _METRIC_BY_DIMENSIONS.items():
        records = _generate_records(dimensions)
        for engine in engines:
            settings = PipelineSettings(
                engine=engine, metric=metric, time_field="time", window=1500
            )
            pipeline, output_digest = Pipeline(settings), OutputDigest()
            output = pipeline.process_batch(build_batch(records, pipeline))
            assert output.events
            output_digest.add_batch(ProcessedBatch(NO_RECORDS, output))
            case = f"{engine} {dimensions}-d"
            outputs[case], snapshots[case] = output_digest.digest, output_digest.snapshots_digest
    blas_pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    environment = (
        f"FAISS {faiss.get_compile_options().strip()}, {faiss.omp_get_max_threads()} threads,"
        f" BLAS {sorted({pool['architecture'] for pool in blas_pools})},"
        f" kernels {numba.config.CPU_NAME or 'native'}"
    )
    return {"environment": environment, "outputs": outputs, "snapshots": snapshots}


def run_variant(variant, engines):
    command = [sys.executable, "-m", "tests.worker.determinism", "--report", *engines]
    return orjson.loads(subprocess.check_output(command, env=os.environ | VARIANTS[variant]))


def main(engines):
    baseline, exit_code = None, 0
    for variant in VARIANTS:
        report = run_variant(variant, engines)
        baseline = baseline or report
        print(f"{variant} ({report['environment']})")
        for kind in ("outputs", "snapshots"):
            differing = [
                case for case, digest in report[kind].items() if digest != baseline[kind][case]
            ]
            print(
                f"  {kind}: {'differ for ' + ', '.join(differing) if differing else 'same'}",
                flush=True,
            )
            exit_code |= bool(differing)
    return exit_code


if __name__ == "__main__":
    if sys.argv[1:2] == ["--report"]:
        sys.stdout.buffer.write(orjson.dumps(_build_report(sys.argv[2:])))
    else:
        sys.exit(main(sys.argv[1:] or list(ENGINES)))
