"""Which devices a run uses, and how its arrays lie on them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from muzero.config.settings import Config
from muzero.devices.collectives import AXIS
from muzero.devices.jax_settings import lenient
from muzero.errors import UsageError
from muzero.types import PyTree

WHOLE = PartitionSpec()  # Every device has a copy.
SPLIT = PartitionSpec(AXIS)  # By the first axis.
SPLIT_SECOND = PartitionSpec(None, AXIS)
GPU_FILES = ("nvidia[0-9]*", "kfd")  # Those of NVIDIA's and AMD's drivers.


class DeviceMesh:
    """Specs are pytrees of the three above, and may stop short of the leaves."""

    def __init__(self, devices: Sequence[jax.Device], wants_all: bool = False) -> None:
        self._wants_all = wants_all
        self.devices, self.size, self._mesh = devices, len(devices), Mesh(devices, AXIS)

    @classmethod
    def for_run(cls, config: Config, may_split: bool = True) -> DeviceMesh:
        """By default, as many devices as can share the environments and the batch evenly."""
        processes = range(jax.process_count())
        groups = [jax.local_devices(process) for process in processes]
        parts = config.environment.count, config.optimizer.batch // config.loss.starts
        if not may_split and max(config.devices, len(groups)) > 1:
            raise UsageError(f"{config.algorithm} trains on one device, in one process.")
        shared = math.gcd(*parts) if may_split else 1
        possible = [len(groups) * (1 + n) for n in range(min(map(len, groups)))]
        if config.devices and config.devices not in possible:
            raise UsageError(
                f"devices is {config.devices}, but JAX finds {named(jax.devices())}"
                + (f", and each of {len(groups)} processes needs as many" if groups[1:] else "")
                + f". Choose from {', '.join(map(str, possible))}, or 0 for all."
            )
        wanted = [config.devices] if config.devices else possible
        if not (fitting := [count for count in wanted if shared % count == 0]):
            raise UsageError(
                f"{wanted[0]} devices cannot share environment.count ({parts[0]}) and "
                f"optimizer.batch / loss.starts ({parts[1]}). Make both multiples of {wanted[0]}."
            )
        chosen = [device for group in groups for device in group[: fitting[-1] // len(groups)]]
        return cls(chosen, may_split and not config.devices)

    @classmethod
    def of_hosts(cls) -> DeviceMesh:
        """The main memory of each process."""
        try:
            return cls([jax.local_devices(n, "cpu")[0] for n in range(jax.process_count())])
        except RuntimeError:
            raise UsageError("Replay on the host needs `cpu` in JAX_PLATFORMS too.") from None

    @property
    def own_device(self) -> jax.Device:
        """The first of this process."""
        return next(each for each in self.devices if each.process_index == jax.process_index())

    def shardings(self, specs: PyTree, like: PyTree = None) -> PyTree:
        """With `like`, one for each of its leaves."""
        if self.size == 1:
            found: PyTree = make_single_device_sharding(self.devices[0])
        else:
            found = jax.tree.map(lambda spec: NamedSharding(self._mesh, spec), specs)
        return found if like is None else jax.tree.broadcast(found, like)

    def jit(self, function: Callable[..., PyTree], ins: tuple, outs: PyTree, **options: Any) -> Any:
        """Each device runs the function on its own part of the arguments."""
        function = lenient()(function)  # It may be traced in another thread.
        if self.size > 1:
            # mctx's loops start from constants, which the check takes for a mistake.
            function = jax.shard_map(
                function, mesh=self._mesh, in_specs=ins, out_specs=outs, check_vma=False
            )
        shardings = {"in_shardings": self.shardings(ins), "out_shardings": self.shardings(outs)}
        return jax.jit(function, **shardings, **options)

    def from_host(self, tree: PyTree) -> PyTree:
        """Joins each process's rows into `SPLIT` arrays."""
        if jax.process_count() == 1:
            return tree
        return jax.make_array_from_process_local_data(self.shardings(SPLIT), tree)

    @staticmethod
    def to_host(tree: PyTree) -> PyTree:
        """This process's rows of `SPLIT` arrays."""

        def rows(array: jax.Array) -> np.ndarray:
            if array.is_fully_addressable:
                return np.asarray(array)
            shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start)
            return np.concatenate([shard.data for shard in shards])

        return jax.tree.map(rows, tree)

    def idle_hardware(self, drivers: Path = Path("/dev")) -> list[str]:
        """A sentence for each kind that the run leaves unused without having been told to."""
        found = []
        if self._wants_all and self.size < jax.device_count():
            found.append(
                f"Only {self.size} of {jax.device_count()} devices are used. To use all, make "
                "environment.count and optimizer.batch / loss.starts multiples of their number."
            )
        if jax.default_backend() == "cpu" and any(any(drivers.glob(name)) for name in GPU_FILES):
            found.append(
                "This machine has a GPU that JAX is not using. Install JAX's plugin for it (for "
                'NVIDIA, pip install "jax[cuda13]"), and check JAX_PLATFORMS and the driver.'
            )
        return found

    def __str__(self) -> str:
        processes = jax.process_count()
        return named(self.devices) + (f" in {processes} processes" if processes > 1 else "")


def named(devices: Sequence[jax.Device]) -> str:
    kinds = Counter(device.device_kind for device in devices)
    return ", ".join(f"{count} × {kind}" if count > 1 else kind for kind, count in kinds.items())
