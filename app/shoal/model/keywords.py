"""The terms that distinguish a cluster's records from the rest of the window.

Keywords are computed from the window's rows whenever a cluster is described. No counts are kept,
so they follow every relabeling, and a record's terms leave with its row.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np

from shoal.features.terms import extend_term, extract_terms, is_part_of_phrase
from shoal.numeric.arrays import IntArray
from shoal.numeric.indexing import hash_seq
from shoal.window import Window

KEYWORD_COUNT = 8
_CLUSTER_SAMPLE_SIZE, _BACKGROUND_SAMPLE_SIZE = 128, 1024
_MIN_RECORD_COUNT = 2  # a term of one record describes that record, and may identify it
_MIN_RATIO = 2  # of a term's frequency in the cluster to that outside it
_PRIOR_RECORD_COUNT = 8  # keeps the frequency outside a cluster low if few records lie there


class KeywordRanker:
    """It caches term counts, so it is valid until the window changes."""

    def __init__(self, window: Window, cluster: IntArray) -> None:
        """`cluster` holds the id of each window row."""
        self._texts, self._hashes = window.texts, hash_seq(window.seq)
        self._cluster = cluster
        self._text_rows = np.flatnonzero(self._texts.astype(bool))
        self._background_rows = self._sample_rows(self._text_rows, _BACKGROUND_SAMPLE_SIZE)
        self._terms_by_row: dict[int, set[str]] = {}
        self._background_counts = self._count_terms(self._background_rows)

    def find_keywords(self, cluster_id: int) -> list[str]:
        """Return up to `KEYWORD_COUNT` keywords, the most distinctive first."""
        rows = self._text_rows[self._cluster[self._text_rows] == cluster_id]
        rows = self._sample_rows(rows, _CLUSTER_SAMPLE_SIZE)
        texts, keywords = self._texts[rows].tolist(), list[str]()
        for term in self._rank_terms(cluster_id, rows):
            if not any(is_part_of_phrase(term, keyword) for keyword in keywords):
                phrase = extend_term(term, texts)
                if not any(is_part_of_phrase(keyword, phrase) for keyword in keywords):
                    keywords.append(phrase)
            if len(keywords) == KEYWORD_COUNT:
                break
        return keywords

    def _rank_terms(self, cluster_id: int, rows: IntArray) -> Iterable[str]:
        """Score a term by sqrt(p) * log(p / q), where p and q are the shares of records that have
        it inside and outside the cluster. The root keeps common words from outranking rare ones."""
        own_rows = self._background_rows[self._cluster[self._background_rows] == cluster_id]
        own_counts = self._count_terms(own_rows)
        outside_size = len(self._background_rows) - len(own_rows) + _PRIOR_RECORD_COUNT
        scored_terms = []
        for term, count in self._count_terms(rows).items():
            if count >= _MIN_RECORD_COUNT:
                share = count / len(rows)
                outside_count = self._background_counts[term] - own_counts[term] + 0.5
                if (ratio := share * outside_size / outside_count) >= _MIN_RATIO:
                    # Rounded, because the last bit of a logarithm depends on the processor.
                    scored_terms.append((-round(math.sqrt(share) * math.log(ratio), 9), term))
        return (term for _, term in sorted(scored_terms))

    def _sample_rows(self, rows: IntArray, max_count: int) -> IntArray:
        """Sample by hash of seq, so that successive descriptions use mostly the same records."""
        return rows[np.argsort(self._hashes[rows], kind="stable")[:max_count]]

    def _count_terms(self, rows: IntArray) -> Counter[str]:
        """Return the number of `rows` that have each term."""
        terms_by_row, row_list = self._terms_by_row, rows.tolist()
        for row in row_list:
            if row not in terms_by_row:
                terms_by_row[row] = extract_terms(self._texts[row])
        return Counter(chain.from_iterable(map(terms_by_row.__getitem__, row_list)))
