"""Plans with a shipped agent's model inside stock mctx."""

import jax
import mctx
import numpy as np

import muzero

agent = muzero.load("pretrained:cartpole")


@jax.jit
def plan(params, key, observations):
    root = agent.model.root(params, observations)
    return mctx.muzero_policy(params, key, root, agent.model.recurrent_fn, num_simulations=32)


falling = np.array([[0, 0, -0.1, -1], [0, 0, 0.1, 1]], np.float32)  # To the left, and the right.
output = plan(agent.params, jax.random.key(0), falling)
print("Push:", output.action_weights.argmax(-1))
