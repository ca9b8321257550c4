"""The weights file: an agent alone, as safetensors with JSON metadata."""

import json
import zlib
from dataclasses import asdict, replace
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy

from muzero.config import build
from muzero.envs.rules import ABSTRACT_KEY
from muzero.errors import UsageError
from muzero.files import write_whole
from muzero.models.base import Model
from muzero.settings import Config
from muzero.spaces import Spec
from muzero.trees import first_misfit, named_leaves, rebuild
from muzero.types import Params

FORMAT = 1


def save(path: Path, model: Model, params: Params) -> None:
    tensors = {name: np.array(leaf, order="C") for name, leaf in named_leaves(params).items()}
    config = replace(model.config, games="", start_from="")  # These paths are the owner's affair.
    described = json.dumps({"config": asdict(config), "spec": model.spec.to_json()})
    metadata = {"format": str(FORMAT), "agent": described, "crc32": _checksum(described, tensors)}
    write_whole(path, safetensors.numpy.save(tensors, metadata))


def read(path: Path) -> tuple[Config, Spec, dict[str, np.ndarray]]:
    """Nothing that the file names is imported or run."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "agent" not in metadata:
                raise ValueError("it describes no agent")
            if int(metadata["format"]) > FORMAT:
                raise UsageError(
                    f"its format is {metadata['format']}, and this muzero reads up to {FORMAT}"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata["agent"], tensors):
            raise ValueError("its checksum does not match")
        described = json.loads(metadata["agent"])
        config, spec = build(described["config"], stored=True), Spec.from_json(described["spec"])
    except UsageError as error:
        raise UsageError(f"{path} is from a newer muzero; upgrade to load it: {error}") from None
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged or is not a muzero weights file: {error}. Get a fresh copy."
        ) from None
    return config, spec, tensors


def as_params(model: Model, tensors: dict[str, np.ndarray], path: Path) -> Params:
    like = jax.eval_shape(model.init, ABSTRACT_KEY)
    if misfit := first_misfit(like, tensors):
        raise UsageError(f"{path} does not fit the networks: {misfit}.")
    return jax.device_put(rebuild(like, tensors))


def _checksum(described: str, tensors: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(described.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), checksum)
    return f"{checksum:08x}"
