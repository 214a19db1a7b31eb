"""Worker processes that log through their parent, and never outlive it."""

import logging
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import loky
from loky.backend import get_context

from clef.errors import ClefError

log = logging.getLogger("clef")


def cores() -> int:
    """Those that this process may use, under any affinity or container limit."""
    return int(loky.cpu_count())


@contextmanager
def workers(
    count: int, threads: int = 1, setup: Callable[[], None] | None = None
) -> Iterator[Executor]:
    """Unlike the standard library's, these do not run the user's script again."""
    records, (lifeline, held) = get_context().SimpleQueue(), Pipe(duplex=False)
    threading.Thread(target=_relay, args=(records,), daemon=True).start()
    # loky takes a growing cache of shards for a leak, and would restart the worker.
    settings = {"OMP_NUM_THREADS": str(threads), "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    pool = loky.ProcessPoolExecutor(
        count,
        initializer=_start,
        initargs=(records, log.getEffectiveLevel(), lifeline, pickle.dumps(setup)),
        env=settings,
    )
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise ClefError(
            "A worker process was killed, most likely for want of memory. Give the same command "
            "again to resume, with fewer --devices or a smaller --batch-size."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        held.close()
        records.close()


def run_together(jobs: Iterable[Callable[[], None]], threads: int) -> None:
    """Each in a process of its own. The first error ends them all."""
    listed = list(jobs)
    with workers(len(listed), threads) as pool:
        for finished in as_completed([pool.submit(job) for job in listed]):
            finished.result()


class _ToParent(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.put(record)  # type: ignore[attr-defined]


def _start(records: Any, level: int, lifeline: Connection, pickled_setup: bytes) -> None:
    """The setup comes as bytes, or the parent would wait while this imports what it needs."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    log.handlers, log.propagate = [_ToParent(records)], False
    log.setLevel(level)
    if setup := pickle.loads(pickled_setup):
        setup()


def _exit_with_parent(lifeline: Connection) -> None:
    lifeline.poll(None)
    os._exit(1)


def _relay(records: Any) -> None:
    with suppress(EOFError, OSError):
        while True:
            record = records.get()
            logging.getLogger(record.name).handle(record)
