"""A model made of tables, and the papers' searches over it in plain Python, one root at a time."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mctx
import numpy as np


class Tables(NamedTuple):
    """A deterministic game. Root b is state b."""

    next_state: np.ndarray  # [states, actions], as are reward, discount and logits
    reward: np.ndarray
    discount: np.ndarray
    logits: np.ndarray
    value: np.ndarray  # [states]


def random_tables(actions, states=500, seed=0):
    """Rewards of both signs, changes of turn, extra turns and endings."""
    rng = np.random.default_rng(seed)
    shape = states, actions
    return Tables(
        next_state=rng.integers(states, size=shape, dtype=np.int32),
        reward=0.3 * rng.standard_normal(shape, np.float32),
        discount=rng.choice(np.float32([0.9, -0.9, 0]), shape, p=[0.5, 0.45, 0.05]),
        logits=rng.standard_normal(shape, np.float32),
        value=rng.standard_normal(states, np.float32),
    )


def root_of(tables, states):
    return mctx.RootFnOutput(
        prior_logits=jnp.asarray(tables.logits)[states],
        value=jnp.asarray(tables.value)[states],
        embedding=jnp.asarray(states, jnp.int32),
    )


def recurrent_fn(tables, key, action, state):
    tables = jax.tree.map(jnp.asarray, tables)
    following = tables.next_state[state, action]
    step = mctx.RecurrentFnOutput(
        reward=tables.reward[state, action],
        discount=tables.discount[state, action],
        prior_logits=tables.logits[following],
        value=tables.value[following],
    )
    return step, following


def ragged_mask(batch, actions):
    """Invalid actions, such that every legal count from 1 to `actions` occurs."""
    legal_counts = 1 + np.arange(batch)[:, None] % actions
    ranks = np.tile(np.arange(actions), (batch, 1))
    return np.random.default_rng(1).permuted(ranks, axis=1) >= legal_counts


def softmax(logits):
    weights = np.exp(logits - np.max(logits))
    return weights / weights.sum()


@dataclasses.dataclass
class Node:
    tables: Tables
    state: int
    returns: list = dataclasses.field(default_factory=list)
    children: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        self.logits = self.tables.logits[self.state].astype(float)
        self.raw_value = float(self.tables.value[self.state])

    def visits(self):
        actions = range(len(self.logits))
        return np.array(
            [len(self.children[a].returns) if a in self.children else 0 for a in actions]
        )

    def value(self):
        return sum(self.returns) / len(self.returns)

    def through(self, action, value):
        edge = self.state, action
        return float(self.tables.reward[edge]) + float(self.tables.discount[edge]) * value

    def q(self):
        return {a: self.through(a, child.value()) for a, child in self.children.items()}

    def simulate(self, choose, action=None):
        if not self.returns:
            self.returns.append(self.raw_value)
            return self.raw_value
        action = choose(self) if action is None else action
        if action not in self.children:
            self.children[action] = Node(self.tables, self.tables.next_state[self.state, action])
        outcome = self.through(action, self.children[action].simulate(choose))
        self.returns.append(outcome)
        return outcome


def new_root(tables, state):
    return Node(tables, state, returns=[float(tables.value[state])])


def sigma(node):
    """The completed Q values, normalised to [0, 1] and scaled by (50 + most visits) / 10."""
    prior, visits, q = softmax(node.logits), node.visits(), node.q()
    mean_q = sum(prior[a] * q[a] for a in q) / sum(prior[a] for a in q) if q else 0
    mixed = (node.raw_value + visits.sum() * mean_q) / (1 + visits.sum())
    completed = np.array([q.get(a, mixed) for a in range(len(prior))])
    return (50 + visits.max()) * 0.1 * (completed - completed.min()) / max(np.ptp(completed), 1e-8)


def gumbel_search(root, gumbel, simulations, considered, invalid):
    """Gumbel MuZero's Algorithm 2. Returns the action and the improved policy."""

    def choose(node):
        visits = node.visits()
        return int(np.argmax(softmax(node.logits + sigma(node)) - visits / (1 + visits.sum())))

    def ranked(actions):
        scores = gumbel + root.logits + sigma(root)
        return sorted(actions, key=lambda a: -scores[a])

    root.logits[invalid] = -np.inf
    survivors = ranked(np.flatnonzero(~invalid))[:considered]
    rounds = max(1, math.ceil(math.log2(len(survivors))))
    left = simulations
    while left:
        for _ in range(max(1, simulations // (rounds * len(survivors)))):
            for action in ranked(survivors)[:left]:
                root.simulate(choose, action)
                left -= 1
        survivors = ranked(survivors)[: max(2, len(survivors) // 2)]
    most_visited = np.flatnonzero(root.visits() == root.visits().max())
    return ranked(most_visited)[0], softmax(root.logits + sigma(root))


def puct_search(root, simulations):
    """MuZero's Appendix B, without noise: Q is normalised over the whole tree."""

    def every_q(node):
        return [
            *node.q().values(),
            *(q for child in node.children.values() for q in every_q(child)),
        ]

    def choose(node):
        count = len(node.returns)
        weight = math.sqrt(count) * (1.25 + math.log((count + 19652 + 1) / 19652))
        scores = weight * softmax(node.logits) / (1 + node.visits())
        for action, q in node.q().items():
            scores[action] += (q - min(seen)) / max(max(seen) - min(seen), 1e-8)
        return int(np.argmax(scores))

    for _ in range(simulations):
        seen = every_q(root)
        root.simulate(choose)


def assert_valid_tree(tree):
    """Links agree in both directions, and each edge repeats its child's statistics."""
    tree = jax.tree.map(np.asarray, tree)
    b, parent, action = np.nonzero(tree.children_index >= 0)
    child = tree.children_index[b, parent, action]
    assert len(child) == (tree.node_visits[:, 1:] > 0).sum() == (tree.parents >= 0).sum()
    assert (tree.parents[:, 0] == -1).all()
    assert (tree.action_from_parent[tree.parents < 0] == -1).all()
    assert (tree.parents[b, child] == parent).all()
    assert (tree.action_from_parent[b, child] == action).all()
    assert (tree.children_visits[b, parent, action] == tree.node_visits[b, child]).all()
    assert (tree.children_values[b, parent, action] == tree.node_values[b, child]).all()


def assert_same_tree(ours, theirs):
    """Every field agrees. Logits are compared as probabilities."""
    trees = (
        t.replace(children_prior_logits=jax.nn.softmax(t.children_prior_logits))
        for t in (ours, theirs)
    )

    def compare(path, a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), path
        np.testing.assert_allclose(a, b, atol=1e-5, rtol=1e-5, err_msg=str(path))

    jax.tree.map_with_path(compare, *trees)
