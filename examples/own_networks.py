"""Trains your own h, g and f in muzero's trainer, and loads them again."""

import flax.linen as nn
import jax.numpy as jnp

import muzero

WIDTH = 32


class Representation(nn.Module):
    @nn.compact
    def __call__(self, observations):
        return nn.LayerNorm()(nn.Dense(WIDTH)(nn.tanh(nn.Dense(WIDTH)(observations))))


class Dynamics(nn.Module):
    @nn.compact
    def __call__(self, latent, action):
        features = nn.relu(nn.Dense(WIDTH)(jnp.concatenate([latent, action], -1)))
        return nn.LayerNorm()(latent + nn.Dense(WIDTH)(features)), features


class Prediction(nn.Module):
    @nn.compact
    def __call__(self, latent):
        return nn.relu(nn.Dense(WIDTH)(latent))


networks = muzero.Networks(Representation(), Dynamics(), Prediction())
settings = {"steps": 2000, "evaluation.episodes": 0}  # The preset's 50,000 steps learn the game.
trained = muzero.train("cartpole", settings, networks=networks, out="runs/mine")
agent = muzero.load("runs/mine", networks=networks)
