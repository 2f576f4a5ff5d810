"""The manual's generated parts are current, and its site builds with no broken link."""

import subprocess
import sys

import pytest

from docs.examples import PAGES, ROOT

# The tutorial shows times, so it differs with every run.
GENERATED = [x for name, x in PAGES.items() if name != "tutorial" and "<!-- cog:" in x.read_text()]


def run(*arguments):
    subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=True)


@pytest.mark.slow
def test_make_pages_would_change_nothing():
    run("scripts.manual", "--check", "--diff", *GENERATED)


@pytest.mark.slow
def test_the_site_builds(tmp_path):
    run("mkdocs", "build", "--site-dir", tmp_path)
    assert "VirtualMachine" in (tmp_path / "reference/api.html").read_text()
