"""Builds a manylinux wheel: `python -m scripts.wheel FOLDER`.

A wheel needs a glibc as new as its compiler's. If micromamba is installed, the compiler is
therefore conda-forge's GCC for glibc 2.28. Otherwise, or if `CXX` is set, it is the machine's own.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The C++ library is linked in, as an old system's is too old. Hidden, it cannot clash with the
# copy that other extensions load.
_LINKER_FLAGS = "-static-libstdc++ -Wl,--exclude-libs,ALL"


def _compiler_for_old_glibc(folder: Path) -> Path | None:
    machine = platform.machine()
    if "CXX" in os.environ or machine not in _CONDA_PLATFORMS or not shutil.which("micromamba"):
        return None
    packages = [f"{x}_{_CONDA_PLATFORMS[machine]}={y}" for x, y in (("gxx", 12), ("sysroot", 2.28))]
    command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
    subprocess.run([*command, "-p", folder, *packages], check=True)
    return folder / "bin" / f"{machine}-conda-linux-gnu-g++"


def build_wheel(destination: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="lissom-wheel-") as scratch:
        environment = os.environ | {
            "LDFLAGS": f"{_LINKER_FLAGS} {os.environ.get('LDFLAGS', '')}",
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],  # for patchelf
        }
        if compiler := _compiler_for_old_glibc(Path(scratch, "compiler")):
            environment["CXX"] = str(compiler)

        def run(module: str, *arguments: str | Path) -> None:
            subprocess.run([sys.executable, "-m", module, *arguments], env=environment, check=True)

        # By way of the source distribution, so that a file missing from it is noticed.
        run("build", "--no-isolation", "-Cwheel.py-api=cp312", "--outdir", scratch, ROOT)
        run("auditwheel", "repair", "--wheel-dir", destination, *Path(scratch).glob("*.whl"))


if __name__ == "__main__":
    build_wheel(Path(sys.argv[1]))
