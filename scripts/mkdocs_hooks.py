"""Makes MkDocs read the manual as GitHub does."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """In a table, GitHub needs a backslash before a bar in a code span. MkDocs would show it."""
    return re.sub(r"`[^`\n]+`", lambda span: span[0].replace(r"\|", "|"), markdown)
