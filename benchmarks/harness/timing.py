"""What a call or a whole command costs."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1]
CLEF = Path(sys.executable).with_name("clef")
# A child starts with its parent's peak memory, so a small process stands in between.
_LAUNCHER = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds = time.perf_counter() - began
print(json.dumps([seconds, *resource.getrusage(resource.RUSAGE_CHILDREN)[:3]]))
"""


def time_call(work: Callable[[], object], repeats: int = 1) -> dict[str, float]:
    """The `seconds` and `cpu_seconds` of the quickest of some calls."""
    costs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        costs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return dict(zip(("seconds", "cpu_seconds"), min(costs), strict=True))


def time_command(*words: object) -> dict[str, float]:
    """The `seconds`, `cpu_seconds` and `peak_mb` of a command, start-up included."""
    launch = [sys.executable, "-c", _LAUNCHER, *map(str, words)]
    done = subprocess.run(launch, capture_output=True, text=True, cwd=BENCHMARKS)
    if done.returncode:
        raise RuntimeError(f"`{' '.join(launch[3:])}` failed:\n{done.stderr}")
    seconds, user, system, peak = json.loads(done.stdout)
    peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return {"seconds": seconds, "cpu_seconds": user + system, "peak_mb": peak_mb}


def time_module(module: str, *words: object) -> dict[str, float]:
    """The same for one of the benchmarks' own modules, run as a command."""
    return time_command(sys.executable, "-m", module, *words)
