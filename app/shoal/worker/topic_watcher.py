"""Refreshes a worker's topic metadata, and stops the worker if one of its topics is deleted."""

from collections.abc import Callable

from shoal.errors import ShoalError
from shoal.kafka.broker import InterruptedWorkError
from shoal.kafka.errors import MissingTopicError
from shoal.kafka.topics import Deployment
from shoal.worker.context import Context

REFRESH_INTERVAL_S = 10
# A broker that has stale metadata can report a topic as missing, so that is checked twice.
_CONFIRMATION_DELAY_S = 2


class TopicWatcher:
    def __init__(self, context: Context, inspect_deployment: Callable[[], Deployment]) -> None:
        self._context, self._inspect_deployment = context, inspect_deployment
        self._get_time_s = context.reader.broker.get_time_s
        self.next_refresh_s = self._get_time_s() + REFRESH_INTERVAL_S
        self.is_topic_missing = False  # whether a missing topic awaits confirmation

    def refresh_deployment(self) -> None:
        """Update `context.deployment`, or raise InterruptedWorkError and leave it unchanged."""
        try:
            deployment = self._inspect_deployment()
            self._context.check_topics(deployment)
        except MissingTopicError as error:
            if self.is_topic_missing:
                raise
            self.is_topic_missing = True
            raise InterruptedWorkError(str(error)) from None
        except ShoalError as error:
            raise InterruptedWorkError(str(error)) from None
        else:
            self._context.deployment, self.is_topic_missing = deployment, False
        finally:
            delay_s = _CONFIRMATION_DELAY_S if self.is_topic_missing else REFRESH_INTERVAL_S
            self.next_refresh_s = self._get_time_s() + delay_s
