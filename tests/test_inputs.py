"""Environments as people really write them train the task that was meant, or are refused."""

import itertools
from contextlib import closing

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from pgx.connect_four import ConnectFour

import muzero
from muzero.config.settings import Environment
from muzero.envs import registry
from muzero.envs.spaces import Spec
from muzero.training.recognition import has_planes_first
from tests.probes import Counter
from tests.support import KEY, TINY

OPEN = np.array([0, 1, 1], np.int8)
BOX = spaces.Box(0, 1, (2,))


class Doors(gymnasium.Env):
    """The forbidden door pays 5, and the best of the others 1."""

    action_space, observation_space = spaces.Discrete(3), BOX
    seen, info = np.zeros(2, np.float32), None

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info or {}

    def step(self, action):
        return self.last(), [5, 0, 1][action], True, False, {}

    def last(self):
        return self.seen


def doors(**members):
    return type("Doors", (Doors,), members)


def holding_mask(name):
    return doors(
        observation_space=spaces.Dict({name: BOX, "action_mask": spaces.Box(0, 1, (3,), np.int8)}),
        seen={name: Doors.seen, "action_mask": OPEN},
    )


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return OPEN


MASKED = {
    "Gymnasium": doors(info={"action_mask": OPEN}),
    "sb3-contrib": doors(action_masks=lambda self: [False, True, True]),
    "under a wrapper": lambda: gymnasium.wrappers.TimeLimit(Masker(Doors()), 5),
    "an attribute": doors(action_mask=OPEN),
    "PettingZoo": holding_mask("observation"),
    "RLlib": holding_mask("observations"),
    "undeclared": doors(
        observation_space=spaces.Dict({"x": BOX}), seen={"x": Doors.seen, "action_mask": OPEN}
    ),
}


def played(env, count=2, **settings):
    with closing(registry.make(env, Environment(**settings)).open(count)) as batch:
        return batch.reset(0), batch.step(np.full(count, 2))


@pytest.mark.parametrize("where", MASKED)
def test_a_mask_is_read_wherever_libraries_put_it(where):
    assert played(MASKED[where])[0].legal.tolist() == [[False, True, True]] * 2


@pytest.mark.parametrize(
    "name", ["Taxi-v4", "Blackjack-v1", "CliffWalking-v1", "Acrobot-v1", "MountainCar-v0"]
)
def test_gymnasiums_own_discrete_tasks_start(name):
    with closing(registry.make(f"gymnasium:{name}", Environment()).open(4)) as batch:
        assert batch.reset(0).legal.all() == (name != "Taxi-v4")


def test_the_forbidden_door_stays_shut_though_episodes_end_on_no_observation(tmp_path):
    env = doors(action_masks=lambda self: OPEN, last=lambda self: None)
    agent = muzero.train("default", TINY | {"optimizer.updates_per_step": 1}, env=env, out=tmp_path)
    assert muzero.evaluate(agent, episodes=4).returns == [1] * 4


def test_a_mask_in_the_observation_binds_act_and_native_environments():
    class Native(Counter):
        num_actions = 3

        def observe(self, state):
            return {"observation": super().observe(state), "action_mask": jnp.asarray(OPEN)}

    agent = muzero.create("default", TINY | {"environment.history": 2}, env=Native)
    _, seen = muzero.make_env(agent).reset(KEY, 1)
    assert seen.legal.tolist() == [[False, True, True]]
    assert agent.act(KEY, seen.observation, simulations=0).policy.tolist() == [[0, 0.5, 0.5]]


@pytest.mark.parametrize("last", [None, [0.5], [], {}, "over", [np.nan, 0]])
def test_any_observation_may_come_with_terminated(last):
    _, end = played(doors(last=lambda self: last))
    assert end.observation.tolist() == [[0, 0]] * 2 and end.reward.tolist() == [1, 1]


def test_a_native_episode_may_terminate_on_nan():
    class Ends(Counter):
        def step(self, state, action, key):
            return *super().step(state, action, key)[:2], True, False

        def observe(self, state):
            return jnp.where(state["count"], jnp.nan, 1.0)[None]

    env = registry.make(Ends, Environment())
    assert env.step(env.reset(KEY, 1)[0], np.zeros(1, int), KEY)[1].observation.tolist() == [[0]]


def test_a_time_limit_needs_its_observation():
    with pytest.raises(muzero.UsageError, match="is None, which only a terminated"):
        played(doors(step=lambda self, action: (None, 0, False, True, {})))


@pytest.mark.parametrize(
    ("space", "seen", "named"),
    [
        (spaces.Box(0, 1, (2,), np.uint8), [0.1, 0.9], "0.1, which the type uint8"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0, 300]), "300, which the type uint8"),
        (spaces.Box(0, 9, (2,), np.uint8), np.array([0, -1]), "-1, which the type uint8"),
        (spaces.Box(0, 1, (2,), bool), [0, 0.5], "0.5, which the type bool"),
        (spaces.Discrete(3), 1.5, "1.5, which the type int64"),
        (spaces.Tuple([spaces.MultiBinary(2)]), ([0.4, 1],), "0.4, which the type int8"),
    ],
)
def test_an_observation_that_its_declared_type_would_change_is_refused(space, seen, named):
    with pytest.raises(muzero.UsageError, match=named):
        played(doors(observation_space=space, seen=seen))


def test_whole_floats_fit_a_type_of_integers():
    env = doors(observation_space=spaces.Box(0, 9, (2,), np.uint8), seen=[1.0, 7.0])
    assert played(env)[0].observation.tolist() == [[1, 7]] * 2


def test_instances_may_have_bounds_of_their_own():
    highs = itertools.count(1)

    def make():
        high = next(highs)
        return doors(observation_space=spaces.Box(0, high, (2,)), seen=[0, high])()

    assert played(make, 3)[0].observation[:, 1].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("env", "kwargs", "actions"),
    [
        ("pgx:hex", {"size": 11}, 122),
        ("minatar:breakout", {"use_minimal_action_set": False}, 6),
        ("pgx:go_5x5", {"komi": 0.5, "max_terminal_steps": 9}, 26),
    ],
)
def test_keyword_arguments_reach_a_pgx_game(env, kwargs, actions):
    assert registry.make(env, Environment(kwargs=kwargs)).spec.num_actions == actions


def test_a_keyword_that_a_pgx_game_lacks_is_named():
    with pytest.raises(muzero.UsageError, match="'sise'"):
        registry.make("pgx:hex", Environment(kwargs={"sise": 5}))


def connect_four(show):
    class Shown(ConnectFour):
        def _observe(self, state, player_id):
            return show(super()._observe(state, player_id))

        def _init(self, key):
            state = super()._init(key)
            return state.replace(observation=show(state.observation))

    return Shown


def test_a_game_that_both_players_win_is_refused():
    class Friendly(ConnectFour):
        def _step(self, state, action, key):
            state = super()._step(state, action, key)
            return state.replace(rewards=abs(state.rewards))

    with pytest.raises(muzero.UsageError, match="do not sum to 0"):
        registry.make(Friendly, Environment())


def planes_first(board):
    return jnp.moveaxis(board, -1, -3)


def grid(show):
    class Grid(Counter):
        def observe(self, state):
            return show(jnp.arange(300).reshape(10, 10, 3) % 7 == state["count"] % 7)

    return Grid


def hosted(show, dtype, high):
    seen = np.asarray(show(np.arange(300).reshape(10, 10, 3) % 7 == 0), dtype)
    space = spaces.Box(0, high, seen.shape, dtype)
    return doors(action_space=spaces.Discrete(2), observation_space=space, seen=seen)


def assert_same_agent(first, second, first_seen, second_seen):
    jax.tree.map(np.testing.assert_array_equal, first.params, second.params)
    latents = (
        jax.jit(x.model.represent)(x.params, y)
        for x, y in ((first, first_seen), (second, second_seen))
    )
    np.testing.assert_allclose(*latents, atol=1e-5)


@pytest.mark.parametrize("show", [planes_first, jnp.float32, lambda x: jnp.int8(planes_first(x))])
@pytest.mark.parametrize(("make", "shape"), [(connect_four, (6, 7, 2)), (grid, (10, 10, 3))])
def test_a_board_gives_one_agent_whatever_its_type_and_axes(show, make, shape, tmp_path):
    plain, other = (muzero.create("default", TINY, env=make(x)) for x in (lambda x: x, show))
    muzero.save(other, tmp_path / "other.safetensors")
    boards = np.random.default_rng(0).random((2, *shape)) < 0.3
    assert_same_agent(plain, muzero.load(tmp_path / "other.safetensors"), boards, show(boards))


def test_a_hosted_board_of_floats_is_a_board_unless_recognition_is_off():
    env = hosted(planes_first, np.float32, 1)
    field = muzero.create("default", TINY, env=env).model.spec.observation
    assert field.flags and field.encoded_shape == (10, 10, 3)
    field = muzero.create("default", TINY | {"environment.recognise": False}, env=env).model.spec
    assert field.observation.varies


@pytest.mark.parametrize("scale", [0.5, 3, -1])
def test_other_numbers_are_not_taken_for_flags_or_pixels(scale):
    env = grid(lambda x: (scale * x).astype(np.uint8 if scale == 3 else np.float32))
    field = muzero.create("default", TINY, env=env).model.spec.observation
    assert field.varies and not field.pixels


def test_pixels_from_jax_are_read_as_from_gymnasium():
    def show(board):
        return 200 * board.astype(np.uint8)

    ours, theirs = (
        muzero.create("default", TINY, env=env) for env in (grid(show), hosted(show, np.uint8, 255))
    )
    frames = np.random.default_rng(0).integers(256, size=(2, 10, 10, 3), dtype=np.uint8)
    assert ours.model.spec.observation.pixels
    assert_same_agent(ours, theirs, frames, frames)


@pytest.mark.parametrize(
    ("shape", "actions", "players"),
    [
        ((6, 7, 2), 7, 2),
        ((6, 7, 12), 7, 2),
        ((3, 3, 2), 9, 2),
        ((9, 9, 17), 82, 2),
        ((8, 8, 119), 4672, 2),
        ((1, 9, 2), 9, 2),
        ((10, 10, 4), 4, 1),
        ((4, 4, 31), 4, 1),
        ((20, 10, 2), 5, 1),
    ],
)
def test_the_planes_of_usual_boards_are_found_at_either_end(shape, actions, players):
    spec = Spec(None, actions, players=players)
    assert not has_planes_first(shape, spec)
    assert has_planes_first((shape[2], *shape[:2]), spec)
