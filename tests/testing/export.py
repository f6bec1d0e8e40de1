from shoal.replay.runner import TimeRange, run_replay
from shoal.replay.sinks import FixtureSink


def export_fixture(deployment, since_ms):
    """Return what `shoal replay --from since_ms --export` writes for a `MemoryDeployment`."""
    sink = FixtureSink(deployment.create_context())
    run_replay(deployment.create_context(), TimeRange(since_ms), sink)
    return sink.fixture
