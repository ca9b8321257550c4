"""AlphaGo's four losses, and the one way in which they are all descended and measured."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from muzero.algorithms.alphago.games import Examples
from muzero.algorithms.alphago.model import AlphaGoModel
from muzero.config.settings import Optimizer
from muzero.devices.keys import draw_key
from muzero.go import patterns
from muzero.models.networked import Sown
from muzero.objectives.augmentation import Symmetries
from muzero.objectives.unroll import sown_losses
from muzero.training import optimizers
from muzero.types import PyTree, Row

type Figures = dict[str, PyTree]
Loss = Callable[[AlphaGoModel, PyTree, Examples, Sown], Figures]  # By example. "loss" is descended.
MOST_MEASURED = 2**14  # Positions.


def imitation(model: AlphaGoModel, network: PyTree, batch: Examples, sown: Sown) -> Figures:
    return _cross_entropy(model.logits(network, batch.observation, batch.legal, sown), batch.action)


def fast_imitation(
    model: AlphaGoModel, tables: patterns.Tables, batch: Examples, sown: Sown
) -> Figures:
    """It passes only when it must. A recorded move that it could never make counts as missed."""
    logits, sensible = patterns.judge(tables, patterns.Board.of(batch.observation, batch.legal))
    allowed = jnp.append(sensible, ~sensible.any(1, keepdims=True), 1)
    logits = jnp.where(allowed, jnp.pad(logits, ((0, 0), (0, 1))), -1e9)
    figures = _cross_entropy(logits, batch.action)
    return figures | {"loss": figures["loss"] * allowed[np.arange(len(logits)), batch.action]}


def policy_gradient(model: AlphaGoModel, network: PyTree, batch: Examples, sown: Sown) -> Figures:
    """REINFORCE. The baseline is the batch's mean result, as one colour played all its moves."""
    surprise = imitation(model, network, batch, sown)["loss"]
    return {"loss": surprise * (batch.result - batch.result.mean())}


def regression(model: AlphaGoModel, network: PyTree, batch: Examples, sown: Sown) -> Figures:
    return {"loss": (model.value(network, batch.observation, sown) - batch.result) ** 2}


class Lesson:
    def __init__(self, model: AlphaGoModel, loss: Loss, settings: Optimizer) -> None:
        self._model, self._loss, self._settings = model, loss, settings
        self._symmetries = Symmetries.of(model.rules.env, model.spec)
        self.optimizer, self.batch = optimizers.direction(settings), settings.batch
        self._descend, self._figures = jax.jit(self._updates), jax.jit(self._measured)

    def learn(
        self,
        network: PyTree,
        optimizer: PyTree,
        examples: Examples,
        updates: int,
        progress: float,
        random: np.random.Generator,
    ) -> tuple[PyTree, PyTree, Figures]:
        """Makes updates on batches drawn from the examples, `progress` into its stage."""
        drawn = random.integers(len(examples.action), size=(updates, self.batch))
        keys = draw_key(random, updates)
        rate = np.float32(optimizers.rate(self._settings, progress))
        return self._descend(network, optimizer, examples.take(drawn), keys, rate)

    def measure(self, network: PyTree, examples: Examples) -> Figures:
        """Mean figures over the examples, or over `MOST_MEASURED` spread evenly through them."""
        count, batch = min(len(examples.action), MOST_MEASURED), self.batch
        index = np.arange(count) * len(examples.action) // count
        batches = np.resize(index, (-(-count // batch), batch))
        found = [self._figures(network, examples.take(each)) for each in batches]
        return jax.tree.map(lambda *x: float(np.concatenate(x)[:count].mean()), *found)

    def _measured(self, network: PyTree, batch: Examples) -> Figures:
        return self._loss(self._model, network, batch.unpacked(self._model), [])

    def _updates(
        self, network: PyTree, optimizer: PyTree, batches: Examples, keys: Array, rate: Array
    ) -> tuple[PyTree, PyTree, Figures]:
        def mean_loss(network: PyTree, batch: Examples) -> tuple[Array, Figures]:
            sown: Sown = []
            figures = jax.tree.map(jnp.mean, self._loss(self._model, network, batch, sown))
            own = {f"{name}_loss": loss for name, loss in sown_losses(sown).items()}
            return figures["loss"] + sum(own.values()), figures | own

        def update(carry: tuple[PyTree, PyTree], drawn: tuple[Examples, Array]) -> PyTree:
            network, optimizer = carry
            batch = self._turned(drawn[0].unpacked(self._model), drawn[1])
            gradients, figures = jax.grad(mean_loss, has_aux=True)(network, batch)
            return optimizers.step(self.optimizer, optimizer, network, gradients, rate), figures

        (network, optimizer), figures = jax.lax.scan(update, (network, optimizer), (batches, keys))
        return network, optimizer, jax.tree.map(jnp.mean, figures)

    def _turned(self, batch: Examples, key: Array) -> Examples:
        if not (self._symmetries and self._model.config.loss.symmetries):
            return batch
        blank: PyTree = dict.fromkeys(Row._fields)
        rows = Row(**blank | {name: getattr(batch, name)[:, None] for name in Examples._fields[:3]})
        rows = jax.tree.map(lambda x: x[:, 0], self._symmetries.apply(key, rows))
        return Examples(rows.observation, rows.legal, rows.action, batch.result)


def _cross_entropy(logits: Array, action: Array) -> Figures:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, action)
    return {"loss": loss, "accuracy": jnp.float32(logits.argmax(-1) == action)}
