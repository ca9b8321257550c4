"""AlphaGo's four losses, and the one way in which they are all descended and measured."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from muzero.algorithms.alphago.games import Examples
from muzero.devices.keys import draw_key
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.go import patterns
from muzero.objectives.symmetries import Symmetries
from muzero.config.settings import Optimizer
from muzero.training import optimizers
from muzero.types import Row

Figures = dict[str, Any]
Loss = Callable[[AlphaGoModel, Any, Examples], Figures]  # By example. "loss" is descended.
MOST_MEASURED = 2**14  # Positions.


def imitation(model: AlphaGoModel, network: Any, batch: Examples) -> Figures:
    return _cross_entropy(model.logits(network, batch.observation, batch.legal), batch.action)


def fast_imitation(model: AlphaGoModel, tables: Any, batch: Examples) -> Figures:
    """It passes only when it must. A recorded move that it could never make counts as missed."""
    logits, sensible = patterns.judge(tables, patterns.Board.of(batch.observation, batch.legal))
    allowed = jnp.append(sensible, ~sensible.any(1, keepdims=True), 1)
    logits = jnp.where(allowed, jnp.pad(logits, ((0, 0), (0, 1))), -1e9)
    figures = _cross_entropy(logits, batch.action)
    return figures | {"loss": figures["loss"] * allowed[np.arange(len(logits)), batch.action]}


def policy_gradient(model: AlphaGoModel, network: Any, batch: Examples) -> Figures:
    """REINFORCE. The baseline is the batch's mean result, as one colour played all its moves."""
    return {"loss": imitation(model, network, batch)["loss"] * (batch.result - batch.result.mean())}


def regression(model: AlphaGoModel, network: Any, batch: Examples) -> Figures:
    return {"loss": (model.value(network, batch.observation) - batch.result) ** 2}


class Lesson:
    def __init__(self, model: AlphaGoModel, loss: Loss, settings: Optimizer) -> None:
        self._model, self._loss, self._settings = model, loss, settings
        self._symmetries = Symmetries.of(model.rules.env, model.spec)
        self.optimizer, self.batch = optimizers.direction(settings), settings.batch
        self._descend, self._figures = jax.jit(self._updates), jax.jit(self._measured)

    def learn(
        self,
        network: Any,
        optimizer: Any,
        examples: Examples,
        updates: int,
        progress: float,
        random: np.random.Generator,
    ) -> tuple[Any, Any, Figures]:
        """Makes updates on batches drawn from the examples, `progress` into its stage."""
        drawn = random.integers(len(examples.action), size=(updates, self.batch))
        keys = draw_key(random, updates)
        rate = np.float32(optimizers.rate(self._settings, progress))
        return self._descend(network, optimizer, examples.take(drawn), keys, rate)

    def measure(self, network: Any, examples: Examples) -> Figures:
        """Mean figures over the examples, or over `MOST_MEASURED` spread evenly through them."""
        count, batch = min(len(examples.action), MOST_MEASURED), self.batch
        index = np.arange(count) * len(examples.action) // count
        batches = np.resize(index, (-(-count // batch), batch))
        found = [self._figures(network, examples.take(each)) for each in batches]
        return jax.tree.map(lambda *x: float(np.concatenate(x)[:count].mean()), *found)

    def _measured(self, network: Any, batch: Examples) -> Figures:
        return self._loss(self._model, network, batch.unpacked(self._model))

    def _updates(
        self, network: Any, optimizer: Any, batches: Examples, keys: Array, rate: Array
    ) -> tuple[Any, Any, Figures]:
        def mean_loss(network: Any, batch: Examples) -> tuple[Array, Figures]:
            figures = jax.tree.map(jnp.mean, self._loss(self._model, network, batch))
            return figures["loss"], figures

        def update(carry: tuple[Any, Any], drawn: tuple[Examples, Array]) -> Any:
            network, optimizer = carry
            batch = self._turned(drawn[0].unpacked(self._model), drawn[1])
            gradients, figures = jax.grad(mean_loss, has_aux=True)(network, batch)
            return optimizers.step(self.optimizer, optimizer, network, gradients, rate), figures

        (network, optimizer), figures = jax.lax.scan(update, (network, optimizer), (batches, keys))
        return network, optimizer, jax.tree.map(jnp.mean, figures)

    def _turned(self, batch: Examples, key: Array) -> Examples:
        if not (self._symmetries and self._model.config.loss.symmetries):
            return batch
        blank: Any = dict.fromkeys(Row._fields)
        rows = Row(**blank | {name: getattr(batch, name)[:, None] for name in Examples._fields[:3]})
        rows = jax.tree.map(lambda x: x[:, 0], self._symmetries.apply(key, rows))
        return Examples(rows.observation, rows.legal, rows.action, batch.result)


def _cross_entropy(logits: Array, action: Array) -> Figures:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, action)
    return {"loss": loss, "accuracy": jnp.float32(logits.argmax(-1) == action)}
