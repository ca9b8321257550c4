"""Exports the acting function, search and weights included, to run where only JAX is installed.

Serialising needs `pip install flatbuffers`.
"""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import muzero

agent = muzero.load("pretrained:cartpole")
act = jax.jit(lambda observations: agent.act(jax.random.key(0), observations).action)
shape = jax.ShapeDtypeStruct((2, 4), np.float32)
exported = jax.export.export(act, platforms=["cpu", "cuda", "tpu"])(shape)
Path("cartpole.jax").write_bytes(exported.serialize())

ELSEWHERE = """
import pathlib, sys, jax, numpy as np
sys.modules["muzero"] = None  # As if it were not installed.
act = jax.export.deserialize(bytearray(pathlib.Path("cartpole.jax").read_bytes())).call
print("Push:", act(np.array([[0, 0, -0.1, -1], [0, 0, 0.1, 1]], np.float32)))
"""
subprocess.run([sys.executable, "-c", ELSEWHERE], check=True)
