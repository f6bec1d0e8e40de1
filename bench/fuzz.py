"""Fuzzes Shoal's own parsers, under a memory limit of 1 GB.

    python -m bench.fuzz [records] [checkpoints] [times] [limits] [--seconds 600] [--seed 0]

A case fails if it raises anything but a ShoalError, if it hangs, or if two implementations of one
result disagree. A failure prints its case number, and `--case N` runs only that case.
"""

import argparse
import faulthandler
import os
import random
import resource
import struct
import sys
import time
import zlib
from contextlib import suppress
from copy import deepcopy
from functools import cache
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"  # threads reserve memory

import numpy as np
import orjson

from shoal.engines import ENGINES
from shoal.errors import ShoalError
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings
from shoal.state import join_chunks, pack_state, split_chunks, unpack_state
from tests.support.fuzzing import (
    EDGE_CASE_VALUES,
    SETTINGS_VARIANTS,
    build_keyed_batch,
    fuzz_records,
    fuzz_timestamps,
    generate_valid_value,
    mutate_bytes,
)

MEMORY_LIMIT_BYTES = 1 << 30
CASE_TIMEOUT_S = 120  # long enough for a first compilation on a busy machine
_STATE_PREFIX = struct.Struct("<4sHIQ")  # magic, format version, CRC-32, header length


@cache
def build_checkpoint(
    engine: str, variant: int, record_count: int
) -> tuple[PipelineSettings, bytes]:
    settings = PipelineSettings(**SETTINGS_VARIANTS[variant], engine=engine, window=64)
    pipeline, rng = Pipeline(settings), random.Random(record_count)
    values = [generate_valid_value(rng) for _ in range(record_count)]
    pipeline.process_batch(build_keyed_batch(pipeline, values))
    return settings, pack_state(pipeline.to_state())


def corrupt_state(rng: random.Random, node: Any) -> Any:
    """Return `node` with one random descendant deleted or replaced."""
    if isinstance(node, dict | list) and node and rng.random() < 0.9:
        key = rng.choice(list(node)) if isinstance(node, dict) else rng.randrange(len(node))
        if rng.random() < 0.05:
            del node[key]
        else:
            node[key] = corrupt_state(rng, node[key])
        return node
    if isinstance(node, np.ndarray) and rng.random() < 0.7:
        noise = np.frombuffer(rng.randbytes(node.nbytes), node.dtype).reshape(node.shape)
        return rng.choice((node[1:], node.ravel(), node[None], node != 0, noise))
    return deepcopy(rng.choice(EDGE_CASE_VALUES))


def corrupt_header(rng: random.Random, blob: bytes) -> bytes:
    """Return `blob` with a mutated JSON header and a valid checksum."""
    magic, version, _, header_length = _STATE_PREFIX.unpack_from(blob)
    body = blob[_STATE_PREFIX.size :]
    header = mutate_bytes(rng, body[:header_length])
    body = header + body[header_length:]
    return _STATE_PREFIX.pack(magic, version, zlib.crc32(body), len(header)) + body


def fuzz_checkpoints(rng: random.Random) -> None:
    """Check that checksums detect corruption, and that a corrupt state with a valid checksum
    either loads or raises a ShoalError."""
    engine = rng.choice(list(ENGINES))
    settings, blob = build_checkpoint(engine, rng.randrange(4), rng.choice((5, 400)))
    mutated_blob = mutate_bytes(rng, blob)
    with suppress(ShoalError):
        unpack_state(mutated_blob)
        assert mutated_blob[6:] == blob[6:], "a corrupt checkpoint was accepted"
    with suppress(ShoalError):
        assert join_chunks([mutate_bytes(rng, chunk) for chunk in split_chunks(blob)]) == blob
    with suppress(ShoalError):
        Pipeline.from_state(unpack_state(corrupt_header(rng, blob)), settings)
    with suppress(ShoalError):
        Pipeline.from_state(corrupt_state(rng, unpack_state(blob)), settings)


def check_limits() -> None:
    """Check that input past each limit is rejected quickly, before and after field selection."""
    cases = {
        "100 MB record": b'{"x":1,"pad":"' + b"a" * 100_000_000 + b'"}',
        "arrays 500,000 deep": b"[" * 500_000 + b"]" * 500_000,
        "objects 100,000 deep": b'{"a":' * 100_000 + b"1" + b"}" * 100_000,
        "vector of 500,000": b"[" + b"1," * 499_999 + b"1]",
        "80,000 fields": orjson.dumps({f"f{index}": 1 for index in range(80_000)}),
        "a number of 1,000,000 digits": b'{"x":' + b"9" * 1_000_000 + b"}",
        "40,000 fields under a 500 kB name": orjson.dumps(
            {"k" * 500_000: dict.fromkeys(map(str, range(40_000)), 1)}
        ),
    }
    warm_pipeline = Pipeline(PipelineSettings())
    valid_values = [b'{"x":%d}' % (row % 7) for row in range(200)]
    warm_pipeline.process_batch(build_keyed_batch(warm_pipeline, valid_values))
    for title, value in cases.items():
        for pipeline in (Pipeline(PipelineSettings()), warm_pipeline):
            start = time.process_time()
            [rejection] = pipeline.process_batch(build_keyed_batch(pipeline, [value])).rejections
            cpu_s = time.process_time() - start
            print(f"limits: {title}: {cpu_s:.3f} s: {rejection.reason}")
            assert cpu_s < 1


TARGETS = {"records": fuzz_records, "checkpoints": fuzz_checkpoints, "times": fuzz_timestamps}


def run_target(name: str, first_case: int, duration_s: float) -> None:
    """Run consecutive cases for `duration_s` seconds, and at least `first_case`."""
    case, deadline = first_case, time.monotonic() + duration_s
    start = time.process_time()
    while case == first_case or time.monotonic() < deadline:
        faulthandler.dump_traceback_later(CASE_TIMEOUT_S, exit=True)
        try:
            TARGETS[name](random.Random(case))
        except BaseException:
            print(f"failed: {name} --case {case}", file=sys.stderr)
            raise
        case += 1
    faulthandler.cancel_dump_traceback_later()
    cpu_s = time.process_time() - start
    print(f"{name}: {case - first_case:,} cases in {cpu_s:.0f} CPU seconds, no failure", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["limits", *TARGETS])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", type=int)
    arguments = parser.parse_args()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    for name in arguments.targets:
        if name == "limits":
            check_limits()
        elif arguments.case is None:
            run_target(name, arguments.seed * 10**9, arguments.seconds)
        else:
            run_target(name, arguments.case, 0)


if __name__ == "__main__":
    main()
