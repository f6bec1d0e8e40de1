"""Stream time: the newest record time that is consistent with the majority of the records.

Times are epoch milliseconds, and come only from records. A record that is at most `max_step` ahead
of the clock advances it. Any other record is a vote, so a minority cannot move the clock:

- A record further ahead votes for a *jump*. The clock stays until the jump is confirmed, and the
  records that arrived meanwhile then get corrected times.
- A record from before a recent jump, or from before the first record, votes for a *rewind*. Other
  late records never move the clock: it would have to jump forward again, which counts as a gap.
"""

from typing import NamedTuple, Self

import numpy as np

from shoal.numeric.arrays import BoolArray, IntArray, kernel
from shoal.state import State
from shoal.timestamps import NO_TIME

CONFIRMATION_VOTES = 100  # the net majority that confirms a jump or a rewind
HISTORY_LENGTH = 256  # the recent records that are retained, and whose times can be corrected
_INITIAL_RECORDS = 3  # the clock starts at the median of their times
_MIN_RUN_LENGTH = 4  # the fewest consecutive votes that confirm a jump by their duration
_MIN_STEP_MS, _MAX_STEP_MS = 1_000, 2**50  # the bounds of `max_step`
_STEP_FACTOR, _STEP_RANK = 4, 3  # `max_step` is 4 times the third-longest recent interval
_MAX_JUMPS = 8  # the jumps that a rewind can undo
_SUSPECT_VOTES = 6_400  # for a jump seen only in partitions that never agreed with the clock
_MAX_VOTES = 65_536

# The indices of the counters that the kernel shares with `StreamClock`.
_TIME, _COUNT, _MAX_STEP, _NEXT_ESTIMATE, _JUMP_VOTES, _RUN_LENGTH = range(6)
_REWIND_VOTES, _REWIND_BOUND, _START_TIME = range(6, 9)
# The reasons for which the kernel returns.
_FINISHED, _ESTIMATE_DUE, _JUMP_CHECK_DUE, _REWIND_CHECK_DUE = range(4)


class Correction(NamedTuple):
    """A confirmed change of stream time, which applies before the record at `row`."""

    row: int
    time: int  # the new stream time
    earlier_clocks: IntArray  # the corrected times of the records just before `row`
    is_rewind: bool


class StreamClock:
    def __init__(self) -> None:
        self._counters = np.zeros(_START_TIME + 1, np.int64)
        self._counters[[_TIME, _REWIND_BOUND, _START_TIME]] = NO_TIME
        self._counters[[_MAX_STEP, _NEXT_ESTIMATE]] = _MIN_STEP_MS, _INITIAL_RECORDS
        self._history = np.full((2, HISTORY_LENGTH), NO_TIME)  # a ring: times and partitions
        self._has_agreed = np.zeros(0, np.bool_)  # by partition: a record was not too far ahead
        self._jumps: list[list[int]] = []  # origin, destination and record count of each
        self._false_jump = [0, 0]  # the length of the last undone jump, and the votes it now needs

    @classmethod
    def create_at(cls, time: int, record_count: int, partition_count: int) -> Self:
        """Return a clock that has reached `time` after `record_count` records."""
        clock = cls()
        clock._counters[[_TIME, _START_TIME, _COUNT]] = time, time, record_count
        clock._has_agreed = np.ones(partition_count, np.bool_)
        return clock

    @property
    def time(self) -> int:
        return int(self._counters[_TIME])

    def advance_time(
        self, partition: IntArray, time: IntArray
    ) -> tuple[IntArray, list[Correction]]:
        """Consume records in order. Return the stream time after each, which decreases only at a
        correction, and the corrections."""
        if (missing_count := int(partition.max(initial=-1)) + 1 - len(self._has_agreed)) > 0:
            self._has_agreed = np.pad(self._has_agreed, (0, missing_count))
        clocks, row = np.empty(len(time), np.int64), -1
        corrections: list[Correction] = []
        while True:
            row, reason = _count_votes(
                self._counters, self._history, self._has_agreed, partition, time, clocks, row + 1
            )
            if reason == _FINISHED:
                return clocks, corrections
            if self.time == NO_TIME:
                first_times = self._get_recent_times(_INITIAL_RECORDS)
                self._counters[[_TIME, _START_TIME]] = _get_quantile(first_times, 2)
            elif reason == _JUMP_CHECK_DUE and self._is_jump_confirmed():
                corrections.append(self._apply_jump(row))
            elif reason == _REWIND_CHECK_DUE and (correction := self._try_rewind(row)):
                corrections.append(correction)
            if self._counters[_COUNT] >= self._counters[_NEXT_ESTIMATE]:
                self._update_bounds()
            clocks[row] = self.time

    def _get_recent_columns(self, count: int) -> IntArray:
        end = int(self._counters[_COUNT])
        return self._history[:, np.arange(end - min(count, HISTORY_LENGTH), end) % HISTORY_LENGTH]

    def _get_recent_times(self, count: int) -> IntArray:
        times: IntArray = self._get_recent_columns(count)[0]
        return times

    def _get_jump_voters(self) -> IntArray:
        """Return the times and partitions of the recent records that voted for a jump."""
        columns = self._get_recent_columns(int(self._counters[_RUN_LENGTH]))
        return columns[:, columns[0] > self.time]

    def _update_bounds(self) -> None:
        """Estimate `max_step`, and forget the jumps that the stream has since outlasted."""
        counters, times = self._counters, self._history[0]
        times = np.sort(times[(times <= self.time) & (times != NO_TIME)])
        intervals = np.sort(np.diff(times[len(times) // 4 :]))  # the oldest may be outliers
        interval = int(intervals[-_STEP_RANK]) if len(intervals) >= _STEP_RANK else 0
        counters[_MAX_STEP] = min(max(_STEP_FACTOR * interval, _MIN_STEP_MS), _MAX_STEP_MS)
        count = int(counters[_COUNT])
        counters[_NEXT_ESTIMATE] = count + min(count // 4 + 1, HISTORY_LENGTH)
        self._jumps = [jump for jump in self._jumps if self.time - jump[1] < jump[1] - jump[0]]
        midpoints = [(origin + destination) // 2 for origin, destination, _ in self._jumps]
        counters[_REWIND_BOUND] = max([counters[_START_TIME] - counters[_MAX_STEP], *midpoints])

    def _is_jump_confirmed(self) -> bool:
        """A jump needs enough votes, or consecutive votes that last as long as the jump itself, by
        when the clock would have advanced that far anyway."""
        votes, (times, partitions) = int(self._counters[_JUMP_VOTES]), self._get_jump_voters()
        if len(times) < _MIN_RUN_LENGTH:
            return False
        length = int(times.min()) - self.time
        if votes == self._counters[_RUN_LENGTH]:
            duration = votes * _get_quantile(np.diff(times), 1)
            if duration >= length:
                return True
        required_votes = CONFIRMATION_VOTES
        if not self._has_agreed[partitions].any():
            required_votes = _SUSPECT_VOTES
        false_length, false_jump_votes = self._false_jump
        if abs(length - false_length) < false_length // 8:
            required_votes = max(required_votes, false_jump_votes)
        return votes >= required_votes

    def _apply_jump(self, row: int) -> Correction:
        origin, voter_times = self.time, self._get_jump_voters()[0]
        times = self._get_recent_times(int(self._counters[_RUN_LENGTH]))
        # Only the earliest time has every vote: the others may be a wrong clock's.
        self._move_clock(int(voter_times.min()), times)
        self._jumps = [*self._jumps, [origin, self.time, int(self._counters[_COUNT])]]
        if len(self._jumps) > _MAX_JUMPS:
            self._jumps.remove(min(self._jumps, key=lambda jump: jump[1] - jump[0]))
        self._update_bounds()
        # A record that did not vote for this time takes the time of the next one that did.
        times = np.where((times > origin) & (times < self.time), times, self.time)
        return Correction(row, self.time, np.minimum.accumulate(times[::-1])[::-1][:-1], False)

    def _try_rewind(self, row: int) -> Correction | None:
        counters, times = self._counters, self._get_recent_times(CONFIRMATION_VOTES)
        target, count = _get_quantile(times, 2), int(counters[_COUNT])
        for origin, destination, jump_count in reversed(self._jumps):
            if abs(target - origin) < (destination - origin) // 2:
                self._false_jump = [destination - origin, min(4 * (count - jump_count), _MAX_VOTES)]
                break
        else:
            if target >= counters[_START_TIME] or 2 * counters[_REWIND_VOTES] < count:
                return None
        self._jumps = [jump for jump in self._jumps if jump[1] <= target]
        counters[_START_TIME] = min(counters[_START_TIME], target)
        self._move_clock(target, times)
        return Correction(row, self.time, times[:0], True)

    def _move_clock(self, target: int, times: IntArray) -> None:
        """Set the clock to `target`, advance it over the recent `times` by ordinary steps, and
        count the votes of those that are still ahead."""
        counters = self._counters
        counters[[_TIME, _REWIND_VOTES]] = target, 0
        self._update_bounds()
        max_step = int(counters[_MAX_STEP])
        for time in np.sort(times).tolist():
            target = time if 0 < time - target <= max_step else target
        votes = run_length = 0
        for time in times.tolist():
            votes = max(votes + (1 if time > target + max_step else -1), 0)
            run_length = run_length + 1 if votes else 0
        counters[[_TIME, _JUMP_VOTES, _RUN_LENGTH]] = target, votes, run_length

    def to_state(self) -> State:
        # Unused columns are omitted, because a task may have thousands of small models.
        used_count = np.flatnonzero(self._history[0] != NO_TIME).max(initial=-1) + 1
        return {
            "counters": self._counters.copy(),
            "history": self._history[:, :used_count].copy(),
            "has_agreed": self._has_agreed.copy(),
            "jumps": self._jumps,
            "false_jump": self._false_jump,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        clock = cls()
        clock._counters[:] = state["counters"]
        clock._history[:, : state["history"].shape[1]] = state["history"]
        clock._has_agreed = state["has_agreed"].astype(np.bool_)
        clock._jumps, clock._false_jump = list(state["jumps"]), list(state["false_jump"])
        return clock


def _get_quantile(values: IntArray, quartile: int) -> int:
    return int(np.sort(values)[len(values) * quartile // 4])


@kernel
def _count_votes(
    counters: IntArray,
    history: IntArray,
    has_agreed: BoolArray,
    partition: IntArray,
    time: IntArray,
    clocks: IntArray,
    start: int,
) -> tuple[int, int]:
    """Consume the records from `start` until a check is due. Return the last row and the reason."""
    for row in range(start, len(time)):
        reason = _FINISHED
        if time[row] != NO_TIME:
            index = counters[_COUNT] % HISTORY_LENGTH
            history[0, index], history[1, index] = time[row], partition[row]
            counters[_COUNT] += 1
            is_started = counters[_TIME] != NO_TIME
            is_ahead = is_started and time[row] > counters[_TIME] + counters[_MAX_STEP]
            is_behind = time[row] < counters[_REWIND_BOUND]
            if is_started and not is_ahead:
                counters[_TIME] = max(counters[_TIME], time[row])
                has_agreed[partition[row]] = True
            votes = counters[_JUMP_VOTES] = max(counters[_JUMP_VOTES] + 2 * is_ahead - 1, 0)
            counters[_RUN_LENGTH] = counters[_RUN_LENGTH] + 1 if votes else 0
            # A rewind needs two thirds of the votes, so an even split cannot alternate with jumps.
            counters[_REWIND_VOTES] = max(counters[_REWIND_VOTES] + 3 * is_behind - 2, 0)
            is_run = votes == counters[_RUN_LENGTH] and votes % _MIN_RUN_LENGTH == 0
            if is_ahead and (votes % CONFIRMATION_VOTES == 0 or is_run):
                reason = _JUMP_CHECK_DUE
            elif is_behind and counters[_REWIND_VOTES] % CONFIRMATION_VOTES == 0:
                reason = _REWIND_CHECK_DUE
            elif counters[_COUNT] >= counters[_NEXT_ESTIMATE]:
                reason = _ESTIMATE_DUE
        clocks[row] = counters[_TIME]
        if reason != _FINISHED:
            return row, reason
    return len(time), _FINISHED
