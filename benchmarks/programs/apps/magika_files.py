"""It names the types of 16 files."""

from pathlib import Path

from magika import Magika

magika = Magika()
paths = sorted(Path("files").iterdir())


def run() -> list[object]:
    results = [magika.identify_path(path) for path in paths]
    return [[str(x.output.label) for x in results], [x.score for x in results]]
