"""`make sanitize`: builds the native core with sanitizers, and runs the runtime's tests on it.

Usage: python tests/runtime/sanitize.py address|thread [pytest's options]
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]

# name: the value of -fsanitize=, its library, and its settings
SANITIZERS = {
    # Python never frees everything, and some tests ask for more memory than there is.
    "address": (
        "address,undefined",
        "libasan.so",
        {
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        },
    ),
    # A forked child starts its own workers.
    "thread": (
        "thread",
        "libtsan.so",
        {"TSAN_OPTIONS": "halt_on_error=1:die_after_fork=0:allocator_may_return_null=1"},
    ),
}

# The programs that tests start, such as the C compiler, run without the sanitizer.
RUN_TESTS = """
import os, sys, pytest, lissom._core
folder = os.environ.pop("PYTHONPATH").split(os.pathsep)[0]
del os.environ["LD_PRELOAD"]
assert lissom._core.__file__.startswith(folder), lissom._core.__file__
sys.exit(pytest.main(sys.argv[1:]))
"""


def build(folder, flags):
    settings = {
        "build-dir": folder / "cmake",
        "cmake.build-type": "None",
        "cmake.define.CMAKE_CXX_FLAGS": "-O1 -g1",
        "cmake.define.LISSOM_SANITIZE": flags,
        "install.strip": "false",
    }
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--upgrade"]
    options = [f"--config-settings={name}={value}" for name, value in settings.items()]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, *install, *options, "--target", folder / "site", ROOT], check=True)
    return folder / "site"


def library_path(name):
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


def without_address_randomisation():
    """GCC 12's sanitizers fail at random on kernels that randomise 32 bits of each address."""
    prefix = ["setarch", "--addr-no-randomize"]
    allowed = subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0
    return prefix if allowed else []


def main(name, *options):
    flags, library, settings = SANITIZERS[name]
    site = build(ROOT / "build" / f"sanitize-{name}", flags)
    environment = {
        # Python is not instrumented, so the libraries must be there before it starts.
        "LD_PRELOAD": f"{library_path(library)}:{library_path('libstdc++.so')}",
        "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")]),
        "PYTHONMALLOC": "malloc" if name == "address" else "pymalloc",
        "OPENBLAS_NUM_THREADS": "1",
        **settings,
    }
    command = [
        *without_address_randomisation(),
        "env",
        *(f"{key}={value}" for key, value in environment.items()),
        # With -S, the hook of an editable install cannot supply the ordinary build.
        *(sys.executable, "-S", "-c", RUN_TESTS),
        # A report goes to standard error as the process dies, so pytest must not hold it back.
        *("tests/runtime", "-q", "--capture=sys", "-m", "not unsanitized", *options),
    ]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
