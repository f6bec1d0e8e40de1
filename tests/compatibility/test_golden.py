import pytest

from shoal.engines import ENGINES
from tests.compatibility.golden import CASES, compute_hashes, read_hashes


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("engine", ENGINES)
def test_output_for_fixed_input_matches_the_golden_hashes(engine, case):
    assert compute_hashes(engine, case) == read_hashes(engine)[case], (
        f"if the change is deliberate, run `make golden ENGINE={engine}`; if assignments, rejected"
        " or events changed, raise ALGORITHM_VERSION too"
    )
