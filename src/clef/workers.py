"""Worker processes that log through their parent, and never outlive it."""

import logging
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, wait
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from multiprocessing import Pipe, current_process
from multiprocessing.connection import Connection
from typing import Any

import loky

from clef.errors import ClefError

log = logging.getLogger("clef")


def cores() -> int:
    """Those that this process may use, under any affinity or container limit."""
    if current_process().daemon:  # a worker of the user's own pool may start no others
        return 1
    return int(loky.cpu_count())


@contextmanager
def workers(
    count: int, threads: int = 1, setup: Callable[[], None] | None = None
) -> Iterator[Executor]:
    """Unlike the standard library's, these do not run the user's script again."""
    (inbox, records), (lifeline, held) = Pipe(duplex=False), Pipe(duplex=False)
    relay = threading.Thread(target=_relay, args=(inbox,), daemon=True)
    relay.start()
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
        relay.join()


def run_together(jobs: Iterable[Callable[[], None]], threads: int) -> None:
    """Each in a process of its own. The first error ends them all."""
    listed = list(jobs)
    with workers(len(listed), threads) as pool:
        running = {pool.submit(job) for job in listed}
        while running:
            # In short waits, as polars' signal handler keeps Ctrl-C from ending a long one.
            finished, running = wait(running, timeout=0.2)
            for job in finished:
                job.result()


class _ToParent(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.send(record)  # type: ignore[attr-defined]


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


def _relay(inbox: Connection) -> None:
    with inbox, suppress(EOFError, OSError):
        while True:
            record = inbox.recv()
            logging.getLogger(record.name).handle(record)
