"""Runs a page's examples, so that the manual shows what the product really prints.

Cog calls these functions from comments in the Markdown files, and pastes what they print below
each comment. All examples of a process share one temporary folder and one Python namespace.
"""

import contextlib
import functools
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_WIDTH = 150
_NAMESPACE: dict[str, object] = {}


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def console(command: str, *, start: str = "", lines: int | None = None) -> None:
    """Prints a command with its output, or with as many `lines` from the first that has `start`."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    output = subprocess.check_output(
        command,
        shell=True,
        text=True,
        cwd=_folder().name,
        env=os.environ | {"PATH": path, "COLUMNS": str(_WIDTH)},
    ).splitlines()
    first = next((n for n, line in enumerate(output) if start in line), 0)
    shown = output[first:][:lines]
    shown = ["..."] * (first > 0) + shown + ["..."] * (first + len(shown) < len(output))
    print("```console", f"$ {command}", *map(_shortened, shown), "```", sep="\n")


def _shortened(line: str) -> str:
    return (line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}...").rstrip()


def _block_above() -> str:
    cog = sys.modules["cog"]
    above = Path(cog.inFile).read_text(encoding="utf-8").splitlines()[: cog.firstLineNum]
    *_, code = re.findall(r"```\w+\n(.*?)```", "\n".join(above), re.DOTALL)
    return str(code)


def file_above(name: str) -> None:
    """Saves the block of code above the comment."""
    Path(_folder().name, name).write_text(_block_above(), encoding="utf-8")


def python_above() -> None:
    """Runs the block of code above the comment, and prints its output if it has any."""
    code = _block_above()
    with contextlib.chdir(_folder().name), contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, _NAMESPACE)
    if output.getvalue():
        print(f"```text\n{output.getvalue()}```")


def screenshot(page: str, picture: str) -> None:
    """Saves a picture of an HTML page that an earlier command wrote, in `docs/images`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.goto(Path(_folder().name, page).as_uri())
        tab.screenshot(path=ROOT / "docs/images" / picture)
