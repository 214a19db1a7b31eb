"""What torchrun or srun tells a process of its place among those that it started."""

import os
from dataclasses import dataclass

from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

FIRST_PORT = 15_000  # a Slurm job meets at this port plus the last four digits of its id


@dataclass(frozen=True)
class Launch:
    processes: int
    nodes: int
    rank: int
    local_rank: int
    rendezvous: str
    own_cores: int | None = None
    has_own_gpu: bool = False  # the only GPU that the process sees is its alone

    def __str__(self) -> str:
        return f"The launcher started {self.processes} processes on {self.nodes} node(s)"


def detect_launch() -> Launch | None:
    if TorchElasticEnvironment.detect() and _number("WORLD_SIZE") > 1:
        places = map(_number, ["WORLD_SIZE", "GROUP_WORLD_SIZE", "RANK", "LOCAL_RANK"])
        processes, nodes, rank, local_rank = places
        return Launch(processes, nodes, rank, local_rank, _rendezvous("127.0.0.1", FIRST_PORT))
    # Only srun sets the step's variables. A batch script's own shell is one process.
    return _from_srun() if _number("SLURM_STEP_NUM_TASKS") > 1 else None


def _from_srun() -> Launch:
    """Not through Lightning's SLURMEnvironment, which refuses `srun -n` by itself."""
    processes, nodes = _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_STEP_NUM_NODES")
    node_list = os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_NODELIST"]
    first_node = SLURMEnvironment.resolve_root_node_address(node_list)
    cores = _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE") * nodes // processes
    return Launch(
        processes,
        nodes,
        _number("SLURM_PROCID"),
        _number("SLURM_LOCALID"),
        _rendezvous(first_node, FIRST_PORT + _number("SLURM_JOB_ID") % 10_000),
        own_cores=cores or None,
        has_own_gpu="SLURM_GPUS_PER_TASK" in os.environ
        or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
        or _number("SLURM_GPUS_ON_NODE") * nodes >= processes,
    )


def _rendezvous(address: str, port: int) -> str:
    return f"tcp://{os.environ.get('MASTER_ADDR', address)}:{_number('MASTER_PORT') or port}"


def _number(variable: str) -> int:
    return int(os.environ.get(variable, 0))
