"""What a program inherits from `lissom exec`, and passes on to its children."""

import os
from typing import NamedTuple

SITE = os.path.join(os.path.dirname(__file__), "site")
"""A folder for Python's path. Its `onnxruntime` module and metadata hide the installed ones.

The metadata is an `.egg-info` file, because scikit-build-core leaves `.dist-info` out of wheels.
"""

_SETTINGS = ("LISSOM_EXEC_PRECISION", "LISSOM_EXEC_RECORDS")


class Settings(NamedTuple):
    precision: str | None = None
    """For sessions that name none."""
    records: str | None = None
    """With `--compare`, the folder where each process keeps what it has measured."""


def is_site(folder: object) -> bool:
    """Whether an entry of the path is `SITE`, of this installation of Lissom or of another."""
    return isinstance(folder, str) and folder.split(os.sep)[-3:] == SITE.split(os.sep)[-3:]


def python_path() -> str:
    """`PYTHONPATH`, with `SITE` first."""
    before = os.environ.get("PYTHONPATH")
    others = (
        [folder for folder in before.split(os.pathsep) if not is_site(folder)] if before else []
    )
    return os.pathsep.join([SITE, *others])


def for_program(settings: Settings) -> dict[str, str]:
    """This process's environment, with the substitution on. What `settings` leave open is kept."""
    given = {name: value for name, value in zip(_SETTINGS, settings, strict=True) if value}
    return {**os.environ, **given, "PYTHONPATH": python_path()}


def inherited_settings() -> Settings:
    return Settings(*(os.environ.get(name) or None for name in _SETTINGS))
