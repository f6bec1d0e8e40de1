"""The worker's main loop.

The consumer group assigns tasks to workers; a worker with none is a standby. Exactly-once output
does not depend on that assignment, but on the order in `_start_task`: fence the task's previous
producer, then read its state. Every retriable Kafka failure is handled alike: discard the task's
in-memory state, and restore it if the task is still assigned.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from threading import Event

import structlog

from shoal.decoding.registry import RegistryUnavailableError
from shoal.kafka.broker import Broker, InterruptedWorkError, TransactionalProducer
from shoal.kafka.reader import RangeReader
from shoal.kafka.topics import Deployment
from shoal.settings.load import Settings
from shoal.worker.context import Context
from shoal.worker.metrics import Monitor
from shoal.worker.retries import FailureLog, Retry
from shoal.worker.task import RejectionRateError, Task
from shoal.worker.topic_watcher import TopicWatcher
from shoal.worker.validation import check_deployment, check_same_input

_POLL_TIMEOUT_S = 0.05  # a poll that is not filled waits this long, which bounds latency from below

log = structlog.get_logger()


class _RestoreCanceledError(Exception):
    """The worker is stopping, or the task being restored was revoked."""


class Worker:
    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        inspect_deployment: Callable[[], Deployment],
        monitor: Monitor,
    ) -> None:
        """`inspect_deployment` returns the current topic metadata, and is called periodically."""
        self._broker, self._monitor = broker, monitor
        reader = RangeReader(broker, self._send_restore_heartbeat)
        self._context = Context(settings, reader, inspect_deployment())
        self._topic_watcher = TopicWatcher(self._context, inspect_deployment)
        self._last_poll_s = broker.get_time_s()
        self._failure_log = FailureLog()
        self._is_metadata_stale = False
        self._validation_retry: Retry | None = Retry()  # None once the deployment is validated
        self._registry_retry: Retry | None = None  # set while the Schema Registry is unavailable
        self._stop = Event()
        # All three are keyed by task id.
        self._tasks: dict[int, Task] = {}
        self._producers: dict[int, TransactionalProducer] = {}
        self._retries: dict[int, Retry] = {}
        self._consumer = broker.open_consumer(self._context.input_topic)
        self._membership = broker.join_group(self._context.topics.state, self._revoke_tasks)

    def run(self, stop: Event) -> None:
        """Run until `stop` is set; then commit, write a checkpoint and leave the group."""
        self._stop = stop
        log.info("joining the group", group=self._context.settings.name)
        try:
            while not stop.is_set():
                self.run_iteration()
            self.release_tasks()
        finally:
            self.close()

    def run_iteration(self) -> None:
        is_processing_due = self._is_due(self._registry_retry)
        self._membership.poll(0 if self._tasks and is_processing_due else _POLL_TIMEOUT_S)
        if self._broker.get_time_s() >= self._topic_watcher.next_refresh_s:
            self._refresh_deployment()
            self._refresh_lags()
        if not self._validate_deployment():
            return
        self._monitor.record_heartbeat()
        self._start_next_task()
        if is_processing_due:
            self._fetch_records()
            self._process_batches()
        now_s = self._broker.get_time_s()
        self._commit_tasks([task for task in self._tasks.values() if task.next_commit_s <= now_s])
        for task in list(self._tasks.values()):
            with self._catch_task_errors(task.id):
                task.checkpoint_if_due(len(self._tasks))
        is_failing = self._is_metadata_stale or self._registry_retry
        if not is_failing and self._retries.keys() <= self._tasks.keys():
            self._failure_log.record_recovery(now_s)

    def release_tasks(self) -> None:
        """Commit, checkpoint and drop every running task."""
        self._revoke_tasks(set(self._tasks), is_lost=False)

    def close(self) -> None:
        self._revoke_tasks(set(self._producers), is_lost=True)
        self._consumer.close()
        self._membership.close()

    def _is_due(self, retry: Retry | None) -> bool:
        return retry is None or retry.time_s <= self._broker.get_time_s()

    def _validate_deployment(self) -> bool:
        """Return whether validation has passed. Until then, even a standby is not ready."""
        if (retry := self._validation_retry) and self._is_due(retry):
            context = copy(self._context)
            context.reader = RangeReader(self._broker)  # no restore is there to cancel
            try:
                check_deployment(context)
                self._validation_retry = None
            except InterruptedWorkError as error:
                now_s = self._broker.get_time_s()
                self._validation_retry = retry.schedule_next(now_s)
                self._failure_log.record_failure(error, now_s)
        return self._validation_retry is None

    def _send_restore_heartbeat(self) -> None:
        """Keep the group membership alive during a restore, or cancel the restore."""
        self._monitor.record_heartbeat()
        self._membership.poll(0)
        # A restoring task has a producer but no Task, and `_revoke_tasks` removes that producer.
        if self._stop.is_set() or self._producers.keys() == self._tasks.keys():
            raise _RestoreCanceledError

    def _revoke_tasks(self, task_ids: set[int], is_lost: bool) -> None:
        if not is_lost:
            tasks = [task for task in self._tasks.values() if task.id in task_ids]
            self._run_concurrently(Task.commit_and_checkpoint, tasks)
        for task_id in task_ids:
            if task_id in self._tasks:
                log.info("lost the task" if is_lost else "handed the task over", task=task_id)
            self._discard_task(task_id)
            self._retries.pop(task_id, None)
            self._monitor.set_role(task_id, "standby")

    def _refresh_deployment(self) -> None:
        """Detect deleted topics, a recreated input topic and added partitions."""
        try:
            self._topic_watcher.refresh_deployment()
            self._is_metadata_stale = False
        except InterruptedWorkError as error:
            self._is_metadata_stale = True
            self._failure_log.record_failure(error, self._broker.get_time_s())
        for task in list(self._tasks.values()):
            check_same_input(self._context, task.progress)
            with self._catch_task_errors(task.id):
                task.add_new_partitions()

    def _refresh_lags(self) -> None:
        # A failed measurement is no reason to restore a task, nor to wait for the other tasks'.
        with suppress(InterruptedWorkError):
            for task in () if self._is_metadata_stale else self._tasks.values():
                task.refresh_lag()

    def _start_next_task(self) -> None:
        """Start at most one task per iteration, so that the running tasks are not starved."""
        assigned_ids = self._membership.owned_partitions.intersection(self._context.tasks)
        for task_id in sorted(assigned_ids - self._tasks.keys()):
            if (
                self._is_due(self._retries.get(task_id))
                and not self._topic_watcher.is_topic_missing
            ):
                self._commit_tasks(
                    [task for task in self._tasks.values() if task.has_uncommitted_work]
                )
                self._refresh_deployment()
                if not self._topic_watcher.is_topic_missing:
                    with self._catch_task_errors(task_id):
                        self._start_task(task_id)
                return

    def _start_task(self, task_id: int) -> None:
        if task_id not in self._retries:
            self._monitor.set_role(task_id, "restoring")
        producer = self._producers[task_id] = self._context.create_fencing_producer(task_id)
        task = Task(
            self._context, task_id, producer, self._membership, self._consumer, self._monitor
        )
        self._tasks[task_id] = task
        self._monitor.set_role(task_id, "owner")
        task.add_new_partitions()

    def _fetch_records(self) -> None:
        tasks = list(self._tasks.values())
        if not tasks or any(task.is_ready for task in tasks):
            return
        # Records also accumulate during processing and commits, so the timeout includes that time.
        deadline_s = min(
            self._last_poll_s + _POLL_TIMEOUT_S, *(task.next_commit_s for task in tasks)
        )
        timeout_s = min(max(deadline_s - self._broker.get_time_s(), 0), _POLL_TIMEOUT_S)
        try:
            fetches = self._consumer.poll(timeout_s)
        except InterruptedWorkError as error:
            for task in tasks:  # the failed poll may have dropped records of any task
                self._handle_failure(task.id, error)
            return
        self._last_poll_s = self._broker.get_time_s()
        for task in tasks if fetches else ():
            with self._catch_task_errors(task.id):
                task.add_fetches(fetches)

    def _process_batches(self) -> None:
        for task in list(self._tasks.values()):
            with self._catch_task_errors(task.id):
                if task.is_ready and self._is_due(self._registry_retry):
                    task.process_next_batch()
        if self._registry_retry and self._is_due(self._registry_retry):  # no attempt failed
            self._registry_retry = None
            for task_id in self._tasks:
                self._monitor.set_role(task_id, "owner")

    def _commit_tasks(self, tasks: list[Task]) -> None:
        for task in self._run_concurrently(Task.commit_transaction, tasks):
            task.report_commit()

    def _run_concurrently(self, action: Callable[[Task], None], tasks: list[Task]) -> list[Task]:
        """Call `action` on all `tasks` concurrently, and return those for which it succeeded."""

        def try_action(task: Task) -> InterruptedWorkError | None:
            try:
                action(task)
            except InterruptedWorkError as error:
                return error
            return None

        errors = self._broker.map_concurrently(try_action, tasks)
        for task, error in zip(tasks, errors, strict=True):
            if error:
                self._handle_failure(task.id, error)
        return [task for task in tasks if task.id in self._tasks]

    @contextmanager
    def _catch_task_errors(self, task_id: int) -> Iterator[None]:
        try:
            yield
        except RegistryUnavailableError as error:
            if task_id in self._tasks:
                self._wait_for_registry(task_id, error)
            else:
                self._handle_failure(task_id, error, error.retry_after_s)
        except (InterruptedWorkError, RejectionRateError) as error:
            self._handle_failure(task_id, error)
        except _RestoreCanceledError:
            self._discard_task(task_id)

    def _wait_for_registry(self, task_id: int, error: RegistryUnavailableError) -> None:
        """Keep the task, and suspend the processing of all tasks, which share one consumer."""
        now_s, last_retry = self._broker.get_time_s(), self._registry_retry or Retry()
        self._registry_retry = last_retry.schedule_next(now_s, error.retry_after_s)
        self._failure_log.record_failure(error, now_s)
        self._monitor.set_role(task_id, "paused")

    def _handle_failure(
        self, task_id: int, error: Exception, min_delay_s: float | None = None
    ) -> None:
        """Discard the task, and schedule its restore with exponential backoff."""
        self._discard_task(task_id)
        if task_id not in self._membership.owned_partitions:
            return
        if isinstance(error, RejectionRateError):
            self._retries[task_id] = Retry(time_s=math.inf)
            log.error(str(error), task=task_id)
        else:
            now_s, last_retry = self._broker.get_time_s(), self._retries.get(task_id, Retry())
            retry = self._retries[task_id] = last_retry.schedule_next(now_s, min_delay_s)
            delay_s = round(retry.time_s - now_s, 2)
            self._failure_log.record_failure(error, now_s, task=task_id, retry_in_s=delay_s)
        self._monitor.record_restart()
        is_interrupted = isinstance(error, InterruptedWorkError)
        self._monitor.set_role(task_id, "restoring" if is_interrupted else "paused")

    def _discard_task(self, task_id: int) -> None:
        if task := self._tasks.pop(task_id, None):
            task.buffer.close()
        if producer := self._producers.pop(task_id, None):
            producer.close()
