"""Uses a shipped h, frozen, as the encoder of your own Flax model: a probe for the pole's angle."""

import flax.linen as nn
import jax
import numpy as np
import optax

import muzero

agent = muzero.load("pretrained:cartpole")


class Probe(nn.Module):
    @nn.compact
    def __call__(self, observations):
        latent = agent.model.represent(agent.params, observations)  # Not among Probe's parameters.
        return nn.Dense(1)(nn.relu(nn.Dense(32)(latent)))[:, 0]


observations = np.random.default_rng(0).uniform(-0.2, 0.2, (512, 4)).astype(np.float32)
probe, optimizer = Probe(), optax.adam(0.01)


def loss(params):
    return optax.squared_error(probe.apply(params, observations), observations[:, 2]).mean()


@jax.jit
def update(params, state):
    error, gradients = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, error


params = jax.jit(probe.init)(jax.random.key(0), observations)
state = optimizer.init(params)
for _ in range(1000):
    params, state, error = update(params, state)
explained = 1 - error / observations[:, 2].var()
print(f"The latent explains {explained:.0%} of the angle's variance.")
