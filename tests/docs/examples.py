"""Finds the code in the README and the docs."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
NOT_PROGRAMS = {"text", "toml", "yaml", "json"}
"""The languages of blocks that only show output or settings."""


@dataclass(frozen=True)
class Example:
    """A block of code, or one line of a shell's."""

    language: str
    code: str


def blocks_of(page):
    tokens = MarkdownIt().parse(PAGES[page].read_text(encoding="utf-8"))
    return [Example(token.info.strip(), token.content) for token in tokens if token.type == "fence"]


def examples_of(page):
    examples = []
    for block in blocks_of(page):
        lines = re.sub(r"\\\n\s*", "", block.code).splitlines()
        if block.language == "console":
            examples += [Example("sh", line[2:]) for line in lines if line.startswith("$ ")]
        elif block.language == "sh":
            examples += [Example("sh", line.strip()) for line in lines if words_of(line)]
        elif block.language not in NOT_PROGRAMS:
            examples.append(block)
    return examples


def words_of(line):
    return shlex.split(line, comments=True)


def parse_command(line):
    """The variables that it sets, its words, and the file to which its output goes."""
    words, variables, output = words_of(line), {}, None
    while words and re.match(r"\w+=", words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    if words[-2:-1] == [">"]:
        *words, _, output = words
    return variables, words, output
