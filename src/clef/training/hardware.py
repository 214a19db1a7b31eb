"""The devices that a fit runs on, and the processes that drive them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed

from clef.errors import ClefError
from clef.options import PRECISIONS, Accelerator, Options, one_of
from clef.training.launchers import Launch, detect_launch
from clef.workers import cores, run_together

# The first process alone reads every shard before training, and again after it.
TIMEOUT = timedelta(hours=6)
MOST_LOADER_WORKERS = 6
FEWEST_STEPS_FOR_WORKERS = 600  # a worker takes some seconds to start


@dataclass(frozen=True)
class Hardware:
    accelerator: Accelerator
    precision: str
    devices: int = 1  # on each node
    nodes: int = 1
    rank: int = 0
    device: int = 0  # this process's, among those that it sees
    own_cores: int | None = None  # where a launcher has already shared them out

    @classmethod
    def chosen(cls, accelerator: str, precision: str | int, devices: int | None) -> "Hardware":
        """On this machine. With no number of devices, all its GPUs or all its cores."""
        kind = one_of(Accelerator, accelerator, "accelerator")
        if str(precision) not in {*PRECISIONS, *PRECISIONS.values()}:
            raise ClefError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if kind is Accelerator.AUTO:
            kind = Accelerator.CUDA if gpus else Accelerator.CPU
        on_gpu = kind is Accelerator.CUDA
        if on_gpu and not gpus:
            raise ClefError(
                "torch sees no GPU here. Use --accelerator cpu, or a CUDA build of torch."
            )
        mixed = PRECISIONS.get(str(precision), str(precision))
        if mixed == PRECISIONS["16"] and not on_gpu:
            raise ClefError("--precision 16 needs a GPU. Use 32, or bf16.")
        there = gpus if on_gpu else cores()
        if devices is not None and devices < 1:
            raise ClefError(f"--devices must be 1 or more, not {devices}.")
        if devices is not None and devices > there:
            has = f"{gpus} GPU" if on_gpu else f"{'' if gpus else 'no GPU and '}{there} CPU core"
            raise ClefError(
                f"--devices {devices} asks for more than exist: this machine has "
                f"{has}{'s' * (there > 1)}. Ask for at most {there}."
            )
        return cls(kind, mixed, devices or there)

    @property
    def on_gpu(self) -> bool:
        return self.accelerator is Accelerator.CUDA

    @property
    def processes(self) -> int:
        return self.devices * self.nodes

    @property
    def threads(self) -> int:
        """For each process, where several share this machine."""
        return self.own_cores or max(cores() // self.devices, 1)

    def loader_workers(self, options: Options) -> int:
        """Processes that draw batches for this one, on cores that would otherwise idle."""
        if (options.max_steps or 0) < FEWEST_STEPS_FOR_WORKERS:
            return 0
        # On the CPU, training itself keeps two cores busy.
        return min(self.threads - 1, MOST_LOADER_WORKERS) if self.on_gpu else int(self.threads > 2)

    def trainer_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "accelerator": self.accelerator.value,
            "precision": self.precision,
            "devices": [self.device] if self.on_gpu else 1,
            "plugins": [_StartedProcesses(self.rank)],
        }
        if self.processes == 1:
            return settings
        strategy = DDPStrategy(broadcast_buffers=False)  # they are alike in every process
        return settings | {"num_nodes": self.processes, "strategy": strategy}

    def run(self, work: Callable[["Hardware"], None]) -> None:
        """Do the work in every process, starting those that no launcher has."""
        if self.processes == 1:
            work(self)
        elif distributed.is_initialized():
            self.share(work)(self)
        else:
            with TemporaryDirectory() as folder:
                rendezvous = Path(folder, "rendezvous").as_uri()
                places = (replace(self, rank=rank, device=rank) for rank in range(self.devices))
                run_together((partial(_work_in, p, rendezvous, work) for p in places), self.threads)

    def share(self, value: Any = None) -> Any:
        """The first process's value, in every process that a launcher started."""
        box = [value]
        if self.processes > 1 and distributed.is_initialized():
            distributed.broadcast_object_list(box)
        return box[0]

    @contextmanager
    def joined(self, rendezvous: str) -> Iterator[Self]:
        if self.on_gpu:
            torch.cuda.set_device(self.device)
        distributed.init_process_group(
            "nccl" if self.on_gpu else "gloo", rendezvous, TIMEOUT, self.processes, self.rank
        )
        yield self
        distributed.destroy_process_group()


@contextmanager
def launched(
    accelerator: str, precision: str | int, devices: int | None, nodes: int | None
) -> Iterator[Hardware]:
    """This process's place in a fit, among the others if torchrun or srun started several."""
    launch = detect_launch()
    if launch is None:
        if nodes not in (None, 1):
            raise ClefError(
                f"--num-nodes {nodes} needs a launcher. Start the command with torchrun or srun."
            )
        yield Hardware.chosen(accelerator, precision, 1 if devices is None else devices)
        return
    place = _placed(Hardware.chosen(accelerator, precision, 1), launch)
    if devices not in (None, place.devices) or nodes not in (None, place.nodes):
        raise ClefError(f"{launch}. Leave out --devices and --num-nodes, or match them.")
    with place.joined(launch.rendezvous):
        yield place


def _placed(hardware: Hardware, launch: Launch) -> Hardware:
    each, uneven = divmod(launch.processes, launch.nodes)
    if uneven:
        raise ClefError(f"{launch}. Start as many on each node.")
    has_own_gpu = launch.has_own_gpu and torch.cuda.device_count() == 1
    if hardware.on_gpu and not has_own_gpu:
        Hardware.chosen(hardware.accelerator, hardware.precision, each)  # refuses too few GPUs
    return replace(
        hardware,
        devices=each,
        nodes=launch.nodes,
        rank=launch.rank,
        device=0 if has_own_gpu else launch.local_rank,
        own_cores=launch.own_cores and min(launch.own_cores, cores()),
    )


def _work_in(place: Hardware, rendezvous: str, work: Callable[[Hardware], None]) -> None:
    with place.joined(rendezvous):
        work(place)


class _StartedProcesses(LightningEnvironment):
    """Tells Lightning that the processes exist and have met, so that it starts and detects none.

    Each counts as a node with one device, as srun may hide the other processes' GPUs from it.
    """

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.rank
