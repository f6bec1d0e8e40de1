"""A non-transactional producer that reports delivery failures, and a rate limiter."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from shoal.kafka.connection import KafkaAccessError, build_producer_config, translate_error
from shoal.settings.connection import ConnectionSettings

ANY_PARTITION = -1
_BURSTS_PER_S = 50
_MAX_CATCH_UP_S = 0.25


class TopicProducer:
    """On exit, waits until every record is acknowledged, and raises the first delivery error."""

    def __init__(self, settings: ConnectionSettings, topic: str) -> None:
        self.sent_count = self._failed_count = 0
        self._settings, self._topic = settings, topic
        self._error: KafkaError | None = None
        config = build_producer_config(
            settings,
            {"message.timeout.ms": 30_000, "queue.buffering.max.kbytes": 65_536},
            on_delivery=self._record_failure,
            delivery_report_only_error=True,
        )
        try:
            self._producer = Producer(config)
            self._producer.list_topics(topic, 10)  # avoids a 1 s wait for the first leader
        except KafkaException as error:
            raise translate_error(error, settings, f"write to topic {topic}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        self._producer.flush()
        if self._error and exception_type is None:
            error = translate_error(self._error, self._settings, f"write to topic {self._topic}")
            raise KafkaAccessError(
                f"{error} ({self.sent_count - self._failed_count:,} records were written)"
            )

    @property
    def has_failed(self) -> bool:
        """Whether a delivery has failed. If so, the caller should stop sending and exit."""
        return self._error is not None

    def send_records(
        self,
        values: Iterable[bytes],
        keys: Iterable[bytes | None] | None = None,
        partition: int = ANY_PARTITION,
    ) -> None:
        produce, topic = self._producer.produce, self._topic
        for value, key in zip(values, keys or repeat(None), strict=False):
            while self._error is None:
                try:
                    produce(topic, value, key, partition)
                    self.sent_count += 1
                    break
                except BufferError:
                    self._producer.poll(0.005)
                except KafkaException as error:
                    self._error = error.args[0]
        self._producer.poll(0)

    def _record_failure(self, error: KafkaError, _: Message) -> None:
        self._failed_count += 1
        self._error = self._error or error


def limit_rate[Item](
    blocks: Iterable[Sequence[Item]], rate: float | None
) -> Iterator[Sequence[Item]]:
    """Yield `blocks` in bursts, at up to `rate` items a second, with bounded catch-up."""
    if rate is None:
        yield from blocks
        return
    burst_size, next_send_s = max(int(rate / _BURSTS_PER_S), 1), time.monotonic()
    for block in blocks:
        for start in range(0, len(block), burst_size):
            time.sleep(max(next_send_s - time.monotonic(), 0))
            burst = block[start : start + burst_size]
            next_send_s = max(next_send_s, time.monotonic() - _MAX_CATCH_UP_S) + len(burst) / rate
            yield burst
