import platform

import pytest

from tests.worker.determinism import run_variant


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the variants name x86 instruction sets")
def test_output_is_independent_of_thread_count_and_library_instruction_sets():
    variants = ("one thread", "eight threads", "libraries without AVX")
    baseline, *reports = (run_variant(variant, ["auto"]) for variant in variants)
    for report in reports:
        assert report["environment"] != baseline["environment"]
        assert report["outputs"] == baseline["outputs"]
