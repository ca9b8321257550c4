"""Small networks over numbered states and actions, for Dyna."""

import flax.linen as nn
from jax import Array


class QNetwork(nn.Module):
    """[..., actions]. It starts at 0 everywhere, as a table does."""

    states: int
    actions: int
    hidden: int

    @nn.compact
    def __call__(self, state: Array) -> Array:
        embed = nn.Embed(self.states, self.hidden, embedding_init=nn.initializers.normal(1))
        output = nn.Dense(self.actions, use_bias=False, kernel_init=nn.initializers.zeros)
        return output(nn.tanh(embed(state)) / self.hidden**0.5)


class OutcomeNetwork(nn.Module):
    """Logits of the outcomes, and the reward of each, both [B, 2 × states].

    An outcome is a next state together with whether the episode ended there. Drawing the two
    apart would end episodes in states where they never end.
    """

    states: int
    actions: int
    hidden: int

    @nn.compact
    def __call__(self, state: Array, action: Array) -> tuple[Array, Array]:
        spread = nn.initializers.normal(1)
        inputs = nn.Embed(self.states, self.hidden, embedding_init=spread)(state)
        inputs *= nn.Embed(self.actions, self.hidden, embedding_init=spread)(action)
        features = nn.relu(nn.Dense(self.hidden)(inputs))
        logits, rewards = (
            nn.Dense(2 * self.states, kernel_init=nn.initializers.zeros)(features) for _ in range(2)
        )
        return logits, rewards / self.hidden  # Adam moves each of the weights by a whole step.
