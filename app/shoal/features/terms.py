"""Splits text of any script into terms, with no dictionary or list of stop words.

A term is a word. In scripts that are written without spaces it is an n-gram of graphemes instead,
which `extend_term` grows back into the phrase that it came from.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

MAX_TEXT_CHARS = 500  # the prefix of a text from which terms are taken
_MAX_WORD_CHARS = 40
_MAX_PHRASE_GRAPHEMES = 16
_MIN_EXTENSION_SHARE = 0.7  # of a phrase's occurrences, for an adjacent grapheme to join it
_CJK = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_SOUTHEAST_ASIAN = "\u0e01-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3"  # Thai to Khmer
_UNSPACED = re.compile(f"[{_CJK}{_SOUTHEAST_ASIAN}]")
_CJK_CHARACTER = re.compile(f"[{_CJK}]")


class _Patterns(NamedTuple):
    token: re.Pattern[str]  # a word, or a run of an unspaced script
    grapheme: re.Pattern[str]


@cache
def _compile_patterns() -> _Patterns:
    r"""`\w` excludes combining marks, which many scripts use as vowels."""
    characters = map(chr, range(0x300, 0x20000))
    marks = "".join(item for item in characters if unicodedata.category(item)[0] == "M")
    word = rf"[^\W_{_CJK}{_SOUTHEAST_ASIAN}]+"
    return _Patterns(
        re.compile(
            rf"[{_CJK}]+|[{_SOUTHEAST_ASIAN}]+"
            rf"|{word}(?:'{word}|(?![\0-\x7f])[{marks}\u200c\u200d]+(?:{word})?)*"
        ),
        re.compile(rf".[{marks}]*"),
    )


def normalize_text(value: object) -> str | None:
    """Return the lowercase tokens of a string or a list of strings, separated by spaces."""
    if isinstance(value, list):
        value = " ".join(item for item in value if isinstance(item, str))
    if not isinstance(value, str):
        return None
    text = unicodedata.normalize("NFKC", value[:MAX_TEXT_CHARS])[:MAX_TEXT_CHARS]
    # Lowercasing the Turkish dotted I leaves a combining dot, which its lowercase form lacks.
    text = text.lower().replace("\u2019", "'").replace("i\u0307", "i")
    return " ".join(_compile_patterns().token.findall(text)) or None


def extract_terms(text: str) -> set[str]:
    """Return the distinct terms of a normalized `text`."""
    terms: set[str] = set()
    is_ascii = text.isascii()
    for token in text.split():
        if not is_ascii and _UNSPACED.match(token):
            graphemes = _compile_patterns().grapheme.findall(token)
            length = 2 if _CJK_CHARACTER.match(token) else 3
            ngrams = zip(*(graphemes[start:] for start in range(length)), strict=False)
            terms.update(map("".join, ngrams))
        elif 1 < len(token) <= _MAX_WORD_CHARS:
            terms.add(token)
    return terms


def extend_term(term: str, texts: Sequence[str]) -> str:
    """Extend an n-gram in both directions while most of the normalized `texts` that contain it
    agree on the next grapheme. A word is returned unchanged."""
    if not _UNSPACED.match(term):
        return term
    split_graphemes = _compile_patterns().grapheme.findall
    contexts = []
    for text in texts:
        before, match, after = text.partition(term)
        if match:
            preceding = split_graphemes(before.rpartition(" ")[2])
            contexts.append((preceding[::-1], split_graphemes(after.partition(" ")[0])))
    prefix = _find_common_prefix([preceding for preceding, _ in contexts])
    suffix = _find_common_prefix([following for _, following in contexts])
    return "".join([*prefix[::-1], term, *suffix])


def is_part_of_phrase(term: str, phrase: str) -> bool:
    return bool(_UNSPACED.match(term)) and term in phrase


def _find_common_prefix(sequences: list[list[str]]) -> list[str]:
    prefix: list[str] = []
    min_count = max(_MIN_EXTENSION_SHARE * len(sequences), 2)
    for index in range(_MAX_PHRASE_GRAPHEMES // 2):
        counts = Counter(
            sequence[index]
            for sequence in sequences
            if len(sequence) > index and sequence[:index] == prefix
        )
        if max(counts.values(), default=0) < min_count:
            break
        prefix.append(counts.most_common(1)[0][0])
    return prefix
