import pytest

from shoal.kafka.broker import OffsetBound
from shoal.kafka.journal import read_last_progress
from shoal.worker.committer import Committer
from shoal.worker.context import Context
from tests.worker.simulation import run_simulation


@pytest.mark.parametrize("seed", [*range(30), 95])
def test_worker_under_random_faults_matches_uninterrupted_run(seed):
    run_simulation(seed)


def test_simulation_detects_outputs_committed_before_progress_record(monkeypatch):
    send_entry = Committer._send_entry

    def commit_early(self):
        self._producer.commit_transaction()
        send_entry(self)

    monkeypatch.setattr(Committer, "_send_entry", commit_early)
    with pytest.raises(AssertionError, match=r"seed \d+ failed.*lost or duplicated"):
        for seed in range(30):
            run_simulation(seed)


def test_simulation_detects_state_read_before_fencing(monkeypatch):
    create_fencing_producer, stale_progress = Context.create_fencing_producer, {}

    def read_then_fence(context, task_id):
        key = context.reader, context.get_state_partition(task_id)
        stale_progress[key] = read_last_progress(*key, OffsetBound.STABLE_END)
        return create_fencing_producer(context, task_id)

    def read_stale_progress(reader, partition_id, bound):
        progress = stale_progress.get((reader, partition_id))
        return progress or read_last_progress(reader, partition_id, bound)

    monkeypatch.setattr(Context, "create_fencing_producer", read_then_fence)
    monkeypatch.setattr("shoal.worker.recovery.read_last_progress", read_stale_progress)
    with pytest.raises(
        AssertionError, match=r"seed \d+ failed.*(lost or duplicated|Expired|differs|disagreed)"
    ):
        for seed in range(200):
            run_simulation(seed)
