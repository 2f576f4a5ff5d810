"""Recognises the files that are often mistaken for a model."""

import re

HEAD_BYTES = 512

_WEB_TEXTS = {
    rb"version https://git-lfs": "is a Git LFS pointer: fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": (
        "is an HTML page: download the file itself, not the page that shows it"
    ),
}
_NON_MODELS = {
    rb"\Z": "is empty",
    **_WEB_TEXTS,
    rb"\x89LSM": "is a compiled Lissom executable: load it with lissom.load",
    rb"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint",
    rb"\x1f\x8b": "is compressed with gzip: unpack it first",
}


def identify_non_model(head: bytes) -> str | None:
    """Says what a file that starts with `head` is, if it is often mistaken for a model."""
    return next((what for start, what in _NON_MODELS.items() if re.match(start, head)), None)


def is_web_text(head: bytes) -> bool:
    """Whether a file that starts with `head` is a web page or a Git LFS pointer."""
    return any(re.match(start, head) for start in _WEB_TEXTS) and b"\0" not in head


def stays_inside(location: str) -> bool:
    """Whether a relative path names something within its folder.

    The check is on the name alone, since the Hugging Face cache links to files elsewhere.
    """
    return not location.startswith("/") and ".." not in location.split("/")
