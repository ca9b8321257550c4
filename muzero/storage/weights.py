"""The weights file: an agent alone, as safetensors with JSON metadata."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from muzero.config import Config, as_table, build, flatten, migrations
from muzero.config.migrations import FORMAT
from muzero.config.sharing import shareable
from muzero.devices.keys import abstract_key
from muzero.envs.spaces import Spec
from muzero.errors import UsageError
from muzero.models.base import Model
from muzero.storage.trees import first_misfit, named_leaves, rebuild
from muzero.system.files import write_whole
from muzero.types import Params

_UNREADABLE = (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError)


class Weights(NamedTuple):
    path: Path
    config: Config
    spec: Spec
    tensors: dict[str, np.ndarray]

    def as_params(self, model: Model) -> Params:
        like = jax.eval_shape(model.init, abstract_key())
        if misfit := first_misfit(like, self.tensors):
            raise UsageError(f"{self.path} is damaged, or does not fit the networks: {misfit}.")
        return jax.device_put(rebuild(like, self.tensors))


def save(path: Path, model: Model, params: Params) -> None:
    tensors = {name: np.array(leaf, order="C") for name, leaf in named_leaves(params).items()}
    settings = as_table(shareable(model.config))
    described = json.dumps({"config": settings, "spec": model.spec.to_json()})
    checksum = _checksum(FORMAT, described, tensors)
    metadata = {"format": str(FORMAT), "agent": described, "crc32": checksum}
    write_whole(path, safetensors.numpy.save(tensors, metadata))


def read(path: Path) -> Weights:
    """Nothing that the file names is imported or run."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "agent" not in metadata:
                raise ValueError("it describes no agent")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(metadata["format"])
        if metadata["crc32"] != _checksum(version, metadata["agent"], tensors):
            newer = ", or it is from a newer muzero; upgrade to load it" * (version > FORMAT)
            raise ValueError(f"its checksum does not match{newer}")
        described = json.loads(metadata["agent"])
        config = build(migrations.upgrade("settings", flatten(described["config"]), version))
        spec = Spec.from_json(described["spec"])
    except UsageError as error:
        raise UsageError(f"{path} is damaged, or needs a newer muzero: {error}") from None
    except (*_UNREADABLE, OSError) as error:
        raise UsageError(
            f"{path} is damaged or is not a muzero weights file: {error}. Get a fresh copy."
        ) from None
    return Weights(path, config, spec, migrations.upgrade("weights", tensors, version))


def _checksum(version: int, described: str, tensors: dict[str, np.ndarray]) -> str:
    """Format 1's leaves out the names, shapes and types, which the networks then check."""
    checksum = zlib.crc32(described.encode())
    for name, tensor in sorted(tensors.items()):
        label = f"{version} {name} {tensor.dtype.name} {tensor.shape}" * (version != 1)
        checksum = zlib.crc32(tensor.tobytes(), zlib.crc32(label.encode(), checksum))
    return f"{checksum:08x}"
