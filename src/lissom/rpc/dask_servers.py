"""Dask's scheduler and worker, set up to expose nothing to the machine's other users."""

from pathlib import Path

import dask.config
import distributed

from lissom.runtime.paths import cache_folder


def configure() -> None:
    """Changes Dask's settings for the whole process."""
    # Dask imports modules from its scratch folder, which by default any user may make in /tmp.
    if not dask.config.get("temporary-directory", None):
        folder = Path(cache_folder(), "dask")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        dask.config.set({"temporary-directory": str(folder)})
    dask.config.set(
        {
            # A worker's own housekeeping must not show in the device's timings.
            "distributed.worker.profile.enabled": False,
            "distributed.admin.tick.interval": "1s",
            "distributed.admin.system-monitor.interval": "10s",
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
        }
    )


class _WithoutHttp:
    def start_http_server(self, *_: object, **__: object) -> None:
        """Dask's HTTP port asks for no certificate, and no setting turns it off."""


class Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class Worker(_WithoutHttp, distributed.Worker):
    pass
