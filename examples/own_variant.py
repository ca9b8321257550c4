"""A new variant: a g that predicts the next observation too, a loss on that, and an early stop."""

import flax.linen as nn
import jax.numpy as jnp

import muzero


class Dynamics(nn.Module):
    """h and f stay the preset's."""

    @nn.compact
    def __call__(self, latent, action):
        width = latent.shape[-1]
        features = nn.relu(nn.Dense(64)(jnp.concatenate([latent, action * width**0.5], -1)))
        latent = nn.LayerNorm(use_bias=False, use_scale=False)(latent + nn.Dense(width)(features))
        self.sow("outputs", "next_observation", nn.Dense(4)(latent))
        return latent, features


def reconstruction(unroll):
    """[K, B]. Past an episode's end there is nothing to predict."""
    error = unroll.outputs["next_observation"] - unroll.real.observations[1:]
    return jnp.where(unroll.real.playing[1:], (error**2).mean(-1), 0)


def is_good_enough(metrics, agent):
    return metrics.get("return", 0) > 100


variant = {
    "networks": muzero.Networks(dynamics=Dynamics()),
    "losses": {"reconstruction": reconstruction},  # Logged as reconstruction_loss.
}
settings = {"evaluation.episodes": 0, "output.log_every": 1000}

muzero.train("cartpole", settings, out="runs/variant", callbacks=[is_good_enough], **variant)
muzero.resume("runs/variant", {"steps": 30_000}, **variant)
agent = muzero.load("runs/variant", networks=variant["networks"])
scores = muzero.evaluate(agent, episodes=10)
print(scores)
