"""Kernels that read one JSON token and return its end position, or `UNSUPPORTED`.

Every record is followed by a zero byte, which no token can contain, so no kernel checks bounds.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

from shoal.decoding.values import MAX_MAGNITUDE

type ByteArray = NDArray[np.uint8]


UNSUPPORTED = 0
QUOTE, BACKSLASH, MINUS, PLUS, DOT, ZERO, SPACE, COMMA, COLON = b'"\\-+.0 ,:'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
_D, _E, _F, _U = b"defu"
_LOWERCASE_BIT = 32
_TRUE, _FALSE, _NULL = (
    np.array(list(literal), np.uint8) for literal in (b"true", b"false", b"null")
)
_IS_ESCAPE = np.isin(np.arange(256), list(b'"\\/bfnrt'))
_IS_HEX = np.isin(np.arange(256), list(b"0123456789abcdefABCDEF"))
_IS_WHITESPACE = np.isin(np.arange(256), list(b" \t\r\n"))
_INT64_ZERO: Any = np.int64(0)  # a literal 0 would compile a second specialization
_MAX_ACCUMULATOR = 9 * 10**17

# Each power of ten as the sum of two doubles, accurate to 106 bits.
_MAX_POWER = 64
_POWERS = [Fraction(10) ** power for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_POWER_HIGH = np.array([float(power) for power in _POWERS])
_POWER_LOW = np.array([float(power - Fraction(float(power))) for power in _POWERS])


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that allocates nothing for inlining into a kernel.

    Reference counting is disabled, as it takes a third of the run time.
    """
    options: Any = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


@inline_kernel
def get_byte(text: ByteArray, position: int) -> int:
    # An unsigned index avoids numba's negative-index check.
    return np.int64(text[np.uint64(position)])  # type: ignore[return-value]


@inline_kernel
def skip_whitespace(text: ByteArray, position: int) -> int:
    while get_byte(text, position) <= SPACE and _IS_WHITESPACE[get_byte(text, position)]:
        position += 1
    return position


@inline_kernel
def skip_string(text: ByteArray, position: int) -> int:
    position += 1
    while get_byte(text, position) != QUOTE:
        if get_byte(text, position) < SPACE:
            return UNSUPPORTED
        if get_byte(text, position) == BACKSLASH:
            position += 1
            if get_byte(text, position) == _U:
                for digit in range(1, 5):
                    if not _IS_HEX[get_byte(text, position + digit)]:
                        return UNSUPPORTED
                if get_byte(text, position + 1) | _LOWERCASE_BIT == _D:  # may be a surrogate
                    return UNSUPPORTED
            elif not _IS_ESCAPE[get_byte(text, position)]:
                return UNSUPPORTED
        position += 1
    return position + 1


@inline_kernel
def skip_scalar(text: ByteArray, position: int) -> int:
    first_byte = get_byte(text, position)
    if first_byte == QUOTE:
        return skip_string(text, position)
    if first_byte < _F:
        return read_number(text, position)[0]
    literal = _FALSE if first_byte == _F else _TRUE if first_byte == _TRUE[0] else _NULL
    for index in range(len(literal)):
        if get_byte(text, position + index) != literal[index]:
            return UNSUPPORTED
    return position + len(literal)


@inline_kernel
def read_number(text: ByteArray, position: int) -> tuple[int, float]:
    """Parse a bare or quoted number to the same double as Python's `float`."""
    is_quoted = get_byte(text, position) == QUOTE
    position += is_quoted
    is_negative = get_byte(text, position) == MINUS
    start = position + is_negative
    position, digits = _read_digits(text, start, _INT64_ZERO)
    if position == UNSUPPORTED or (position > start + 1 and get_byte(text, start) == ZERO):
        return UNSUPPORTED, 0.0
    power = 0
    if get_byte(text, position) == DOT:
        start = position + 1
        position, digits = _read_digits(text, start, digits)
        power = start - position
    if position != UNSUPPORTED and get_byte(text, position) | _LOWERCASE_BIT == _E:
        sign = get_byte(text, position + 1)
        has_sign = (sign == MINUS) | (sign == PLUS)
        position, exponent = _read_digits(text, position + 1 + has_sign, _INT64_ZERO)
        power += -exponent if sign == MINUS else exponent
    if (
        position == UNSUPPORTED
        or abs(power) > _MAX_POWER
        or (is_quoted and get_byte(text, position) != QUOTE)
    ):
        return UNSUPPORTED, 0.0
    value = _round_to_double(digits, power)
    if not value <= MAX_MAGNITUDE:
        return UNSUPPORTED, 0.0
    return position + is_quoted, value * (1 - 2 * is_negative) + 0.0


@inline_kernel
def _read_digits(text: ByteArray, start: int, accumulator: int) -> tuple[int, int]:
    position = start
    while (
        np.uint64(get_byte(text, position) - ZERO) <= np.uint64(9)
        and accumulator < _MAX_ACCUMULATOR
    ):
        accumulator = accumulator * 10 + (get_byte(text, position) - ZERO)
        position += 1
    # After an overflow, the caller fails on the unread digits as an invalid next token.
    return (position if position > start else UNSUPPORTED), accumulator


@inline_kernel
def _round_to_double(digits: int, power: int) -> float:
    """Return digits * 10**power correctly rounded, or NaN if the rounding is ambiguous."""
    high = float(digits)
    if digits < 2**53 and -22 <= power <= 0:  # exact operands, so one division rounds once
        return float(high / _POWER_HIGH[np.uint64(_MAX_POWER - power)])
    scale = _POWER_HIGH[_MAX_POWER + power]
    product = high * scale
    digits_high, digits_low = _split_double(high)
    scale_high, scale_low = _split_double(scale)
    # Dekker's product: the rounding error of `high * scale`.
    residual = (digits_high * scale_high - product) + digits_high * scale_low
    residual = (residual + digits_low * scale_high) + digits_low * scale_low
    residual += high * _POWER_LOW[_MAX_POWER + power] + float(digits - int(high)) * scale
    margin = product * 1e-28
    is_unambiguous = product + (residual - margin) == product + (residual + margin)
    return product + residual if is_unambiguous else np.nan


@inline_kernel
def _split_double(value: float) -> tuple[float, float]:
    """Split `value` into two parts of at most 26 bits each (Veltkamp)."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
