"""Your own training loop, from muzero's search, replay, loss and running scales."""

from pathlib import Path

import jax
import optax

import muzero
from muzero.objectives import scales, targets
from muzero.objectives.loss import unrolled_loss
from muzero.replay import ring
from muzero.types import Row

GAMES, WINDOWS, WARM_UP, STEPS = 32, 32, 20, 600

catch = f"{Path(__file__).parent.parent / 'envs' / 'catch.py'}:Catch"
agent = muzero.create("default", {"loss.unroll": 2}, env=catch)
model, config, env = agent.model, agent.config, muzero.make_env(agent)
optimizer = optax.adam(3e-3)


@jax.jit
def play(params, episodes, seen, key):
    keys, simulations = jax.random.split(key), config.search.simulations
    decision = agent.decide(params, keys[0], seen.observation, seen.legal, simulations, True)
    episodes, after = env.step(episodes, decision.action, keys[1])
    row = Row(seen.observation, seen.legal, seen.final, *decision, after.reward, after.discount)
    return episodes, after, row


@jax.jit
def learn(params, state, replay, key):
    keys = jax.random.split(key)
    first = ring.draw(replay, keys[0], WINDOWS, config.window)
    rows = ring.read(replay, ring.following(replay, first, config.window))
    batch = targets.build(model, params, keys[1], rows, ring.age(replay, first))

    def loss(networks):
        return unrolled_loss(model, params | {"networks": networks}, params, batch, 1.0)

    gradients, report = jax.grad(loss, has_aux=True)(params["networks"])
    updates, state = optimizer.update(gradients, state)
    return params | {"networks": optax.apply_updates(params["networks"], updates)}, state, report


params, state = agent.params, optimizer.init(agent.params["networks"])
episodes, seen = env.reset(jax.random.key(0), GAMES)
replay, add = None, jax.jit(ring.add, donate_argnums=0)
running, report, rescale = None, None, jax.jit(scales.update, static_argnums=0)
for step, keys in enumerate(jax.random.split(jax.random.key(1), (STEPS, 2))):
    episodes, seen, row = play(params, episodes, seen, keys[0])
    replay = add(replay or ring.create(row, length=256), row)
    if step >= WARM_UP:
        params, state, report = learn(params, state, replay, keys[1])
    # The reward unit, the value error and the observations' moments.
    params, running = rescale(model, params, running, row, report)

agent.params = params
muzero.save(agent, "catch.safetensors")
scores = muzero.evaluate("catch.safetensors", catch)
print(scores)
