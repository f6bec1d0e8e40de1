import pytest

from tests.support.pipeline_runs import PipelineRun, generate_evolving_records


@pytest.fixture(scope="session")
def evolving_run():
    """Twenty minutes with births, splits, merges and deaths. Shared: tests must not modify it."""
    run = PipelineRun(generate_evolving_records(), window=600)
    assert {"born", "split", "merged", "died"} <= {event["type"] for event in run.events}
    return run
