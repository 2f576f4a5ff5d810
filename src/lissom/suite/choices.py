"""Matches a name against the known ones, and suggests the nearest if it is not among them."""

import difflib
from collections.abc import Iterable, Sequence

from lissom.errors import Error

_LISTED_CHOICES = 12
_TYPO_SIMILARITY = 0.88


def unknown(kind: str, name: object, choices: Iterable[str]) -> Error:
    known = list(dict.fromkeys(choices))
    if not known:
        return Error(f"unknown {kind} {name!r}: there is none")
    nearest = max(
        known, key=lambda x: difflib.SequenceMatcher(None, f"{name}".lower(), x.lower()).ratio()
    )
    listed = f" There are {', '.join(map(repr, known))}." * (1 < len(known) <= _LISTED_CHOICES)
    return Error(f"unknown {kind} {name!r}: the nearest is {nearest!r}.{listed}")


def pick(kind: str, name: object, choices: Iterable[str]) -> str:
    """The choice that `name` spells. Letter case matters only where it tells two choices apart."""
    known = list(dict.fromkeys(choices))
    if isinstance(name, str):
        alike = [x for x in known if x.casefold() == name.strip().casefold()]
        if name in known or len(alike) == 1:
            return name if name in known else alike[0]
    raise unknown(kind, name, known)


def refuse_typo(kind: str, name: str, choices: Sequence[str]) -> None:
    """For a field that takes any text, since it may describe a platform that Lissom lacks."""
    if name not in choices and difflib.get_close_matches(name, choices, cutoff=_TYPO_SIMILARITY):
        raise unknown(kind, name, choices)
