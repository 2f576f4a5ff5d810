"""Numbers as text, as ONNX Runtime writes and reads them with C's functions."""

import math
import re

from lissom.errors import ExecutionError

_INTEGER = re.compile(r"\s*([+-]?)0*([0-9]+)", re.ASCII)
_FLOAT = re.compile(
    r"""\s*(?: ([+-]? 0x (?:[0-9a-f]+\.?[0-9a-f]* | \.[0-9a-f]+) (?:p[+-]?[0-9]+)?)
             | ([+-]? (?:[0-9]+\.?[0-9]* | \.[0-9]+) (?:e[+-]?[0-9]+)?)
             | ([+-]? (?:inf|nan)) )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_MAX_DIGITS = 20
_SPECIALS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def cast_text(number: float) -> str:
    """Cast's spelling, in which a float has eight digits."""
    text = str(number) if isinstance(number, int) else f"{number:.8g}"
    return _SPECIALS.get(text, text)


def parse_float(text: str) -> float:
    """As `strtod`, which ignores what follows the number."""
    if not (match := _FLOAT.match(text)):
        raise ExecutionError(f"the string {text!r:.60} is not a number")
    hexadecimal, decimal, special = match.groups()
    try:
        number = float.fromhex(hexadecimal) if hexadecimal else float(decimal or special)
    except OverflowError:
        number = math.inf
    if math.isinf(number) and not special:
        raise ExecutionError(f"the number {text!r:.60} is out of range")
    return number


def parse_integer(text: str, is_signed: bool) -> int:
    """As `strtoll`, or as `strtoull`, which wraps a negative number around."""
    if not (match := _INTEGER.match(text)):
        raise ExecutionError(f"the string {text!r:.60} is not an integer")
    number = int(match[1] + match[2][: _MAX_DIGITS + 1])
    if not (-(2**63) <= number < 2**63 if is_signed else abs(number) < 2**64):
        raise ExecutionError(f"the integer {text!r:.60} is out of range")
    return number if is_signed else number % 2**64
