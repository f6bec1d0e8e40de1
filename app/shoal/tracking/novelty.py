"""Recognizes new subjects by the ages of their records. On a stationary stream, the records of any
region are spread evenly over the window. Those of a new subject are all recent."""

from shoal.tracking.significance import compute_excess_evidence
from shoal.window import Window

_STRAY_SHARE = 0.2  # of a new cluster's records, which may be older than its subject
_MIN_CLUSTER_EVIDENCE = 8.0
_MAX_ONSET_AGE = 0.5  # as a share of the window's span


def find_onset_seq(window: Window, cluster_id: int) -> int | None:
    """Return the seq at which the cluster's records began to arrive, or None if chance explains
    their ages."""
    seq = window.seq[window.cluster == cluster_id]
    if not len(seq):
        return None
    stray_count = int(_STRAY_SHARE * len(seq))
    onset_seq, first_seq, last_seq = int(seq[stray_count]), int(window.seq[0]), int(window.seq[-1])
    age = (last_seq - onset_seq + 1) / (last_seq - first_seq + 1)
    evidence = compute_excess_evidence(len(seq) - stray_count, len(seq), age)
    return onset_seq if age <= _MAX_ONSET_AGE and evidence >= _MIN_CLUSTER_EVIDENCE else None
