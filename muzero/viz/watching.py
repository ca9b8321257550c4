"""`muzero play`: watch an agent, record it, look into its search, or play against it."""

import itertools
from collections import deque
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.agent import Agent
from muzero.config import Overrides, check
from muzero.devices.jax_settings import lenient
from muzero.envs.base import Env
from muzero.errors import UsageError
from muzero.evaluation.players import as_agent, names_an_agent, seat
from muzero.system.files import require_writable, write_whole
from muzero.viz import screen, terminal
from muzero.viz.gif import as_gif
from muzero.viz.pictures import Narrator, first
from muzero.viz.recording import Moment, record, scenes

SECONDS_PER_MOVE = {1: 0.07, 2: 0.6}  # By the number of players.
GIF_MOVES, MOST_GIF_MOVES = 300, 2000


@lenient()
def play(
    player: str,
    env: str | None = None,
    *,
    simulations: int | None = None,
    seed: int = 0,
    second: bool = False,
    gif: Path | None = None,
    tree: Path | None = None,
    moves: int | None = None,
    overrides: Overrides | None = None,
) -> None:
    """It stops after `moves`, and the `tree` is that of the decision which follows them."""
    seed, moves = check("seed", seed), moves and check("steps", moves, "--moves")
    require_writable(gif, ".gif")
    require_writable(tree, ".png", ".svg", ".pdf")
    if gif and (moves or 0) > MOST_GIF_MOVES:
        raise UsageError(f"A GIF holds at most {MOST_GIF_MOVES:,} moves. Lower --moves.")
    agent = as_agent(player, env, overrides=overrides) if names_an_agent(player) else None
    if not (gif or tree) and (not agent or agent.model.spec.players == 2):
        if moves is not None:
            raise UsageError("--moves is for watching: in a game for two, add --gif or --tree.")
        changes = None if agent else overrides
        game, (rival,) = seat([agent or player], env, simulations, for_two=True, overrides=changes)
        terminal.play(game, rival, second, seed)
        return
    if not agent:
        raise UsageError(f"--gif and --tree show an agent's policy, and {player} has none.")
    if second:
        raise UsageError("--second is for playing a game for two yourself.")
    if tree and not agent.budget(simulations):
        raise UsageError("Without simulations there is no tree to draw.")
    if moves is None:
        moves = GIF_MOVES if gif else 0 if tree else agent.config.step_cap

    world = agent.make_env(env, workers=False).settled()  # Workers would hide its screen.
    played = record(agent, world, 1, seed, simulations, screens=bool(gif or not tree))
    decided: deque[Moment] = deque(maxlen=1)

    def noted(moment: Moment) -> Moment:
        if moment.playing[0]:
            decided.append(moment)
        return moment

    moments = map(noted, itertools.islice(played, moves + 1))
    pace = SECONDS_PER_MOVE[world.spec.players]
    if gif:
        write_whole(gif, as_gif(scenes(moments, Narrator(world), world.spec.players), pace))
    elif not tree:
        screen.show(scenes(moments, Narrator(world), world.spec.players), pace)
    if tree:
        deque(moments, 0)
        write_whole(tree, _tree_of(agent, world, decided[0], simulations, tree.suffix[1:].lower()))


def _tree_of(agent: Agent, world: Env, moment: Moment, simulations: int | None, kind: str) -> bytes:
    from muzero.viz.tree import as_image

    position = agent.model.position(moment.seen.observation, moment.states)
    narrator = Narrator(world)
    decision, tree = agent.compiled_think(
        agent.params, moment.key, position, moment.seen.legal, agent.budget(simulations)
    )
    is_game = world.spec.players == 2
    step: Any = world.rules and jax.jit(jax.vmap(world.rules.env.step, (0, 0, None)))

    def name(path: list[int]) -> str:
        """In a game for two it may depend on the position."""
        states = moment.states
        for action in path[:-1] if is_game else ():
            states = step(states, np.array([action], np.int32), moment.key)[0]
        return narrator.name(states, path[-1])

    return as_image(first(tree), int(decision.action[0]), name, kind)
