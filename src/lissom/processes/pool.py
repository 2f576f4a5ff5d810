"""A pool of worker processes, each driven by a thread of its own."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from lissom import forks
from lissom.errors import Error
from lissom.processes.worker import Worker, WorkerClosedError

T = TypeVar("T")


class ForkedError(Error):
    """A signal handler forked, and returned in the child, which has none of the pool's threads."""


class _Future(Future[Any]):
    def __init__(self, owner: forks.OwningProcess) -> None:
        super().__init__()
        self._owner = owner

    def result(self, timeout: float | None = None) -> Any:
        while self._owner.is_current:
            if timeout is not None or wait([self], 0.2).done:
                return super().result(timeout)
        raise ForkedError("this process was forked while it waited for a worker process")


class ProcessPool:
    """Runs tasks in their order. Each runs on a thread, and is given that thread's `Worker`.

    Args:
        size: The most workers.
        name: For the threads.
        options: As for `Worker`.
    """

    def __init__(self, size: int, name: str, **options: Any) -> None:
        self.workers = [Worker(**options) for _ in range(size)]
        self._name, self._owner = name, forks.OwningProcess()
        self._tasks = queue.SimpleQueue[tuple[Callable[[Worker], Any], _Future] | None]()
        self._threads: list[threading.Thread] = []
        self._lock, self._is_closed = forks.Lock(), False

    def submit(self, task: Callable[[Worker], T]) -> Future[T]:
        future = _Future(self._owner)
        with self._lock():
            if self._is_closed:
                raise WorkerClosedError("the pool of worker processes was closed")
            self._tasks.put((task, future))
            count = len(self._threads)
            if count < len(self.workers) and self._owner.is_current:
                arguments = [self.workers[count]]
                thread = threading.Thread(target=self._work, name=self._name, args=arguments)
                self._threads.append(thread)
                thread.start()
        return future

    def close(self) -> None:
        """Kills the workers. Tasks that have not ended fail with `WorkerClosedError`."""
        if not self._owner.is_current:
            return
        with self._lock():
            self._is_closed = True
        for _thread in self._threads:
            self._tasks.put(None)
        for worker in self.workers:
            worker.close()

    def join(self) -> None:
        """After `close`, waits for the tasks that were working on their own threads."""
        for thread in self._threads:
            thread.join()

    def _work(self, worker: Worker) -> None:
        for task, future in iter(self._tasks.get, None):
            try:
                worker.require_open()
                future.set_result(task(worker))
            except Exception as error:
                future.set_exception(error)
