"""Runs `clef` commands as real processes, forked from one that has paid for the imports.

Each line of standard input is a list of jobs to run at once, and is answered by their results.
A job has `words` and `cwd`, and may ask for a fault:

- `kill_at`: SIGKILL just before its nth change to the file system
- `room`: no file may grow past this many bytes
- `fatal`: the write that passes `room` kills the process, where otherwise it fails
"""

import json
import os
import resource
import signal
import sys
import traceback
from importlib import import_module

from clef_cli.main import main

SLOW_IMPORTS = [
    *(
        "clef.fitting",
        "clef.training.tuning.search",
        "clef.report.run",
        "clef.report.study",
        "clef.plots.tuning",
    ),
    *("clef_recipes.preparing", "clef_recipes.coded_events", "clef.evaluation.spectra"),
    *("torch._dynamo", "lightgbm", "sklearn.model_selection", "sklearn.ensemble"),
    *("optuna.storages._rdb.storage", "matplotlib.backends.backend_agg"),
]
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")


def act(job):
    changes = []

    def watch(event, details):
        if event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            if len(changes) == job.get("kill_at"):
                os.kill(os.getpid(), signal.SIGKILL)
            changes.append(f"{event} {details[0]} {details[1]}")

    os.chdir(job["cwd"])
    if "room" in job:
        resource.setrlimit(resource.RLIMIT_FSIZE, (job["room"], job["room"]))
    if job.get("fatal"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    sys.argv = ["clef", *job["words"]]
    sys.addaudithook(watch)
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0, changes
    except BaseException:
        traceback.print_exc()
    return 70, changes


def start(job):
    """Pipes, because a limit on the size of files would cut a log short too."""
    (errors, errors_end), (changes, changes_end) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(errors_end, 2)
        os.close(errors_end)
        code, made = act(job)
        sys.stderr.flush()
        os.close(2)
        with os.fdopen(changes_end, "w") as pipe:
            json.dump(made, pipe)
        os._exit(code)
    os.close(errors_end)
    os.close(changes_end)
    return child, errors, changes


def finish(child, *pipes):
    with os.fdopen(pipes[0]) as errors, os.fdopen(pipes[1]) as changes:
        said = {"stderr": errors.read(), "changes": json.loads(changes.read() or "[]")}
    return said | {"code": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}


if __name__ == "__main__":
    for name in SLOW_IMPORTS:
        import_module(name)
    sys.dont_write_bytecode = True  # or an import would count among the changes
    for line in sys.stdin:
        children = [start(job) for job in json.loads(line)]
        print(json.dumps([finish(*child) for child in children]), flush=True)
