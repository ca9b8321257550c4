"""The Atari 2600 games, on ale-py's vector environment, which steps them in C++ threads."""

import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper

from muzero.config.settings import Environment
from muzero.envs.atari_scores import BASELINES, plain
from muzero.envs.hosted import HostedEnv
from muzero.errors import UsageError, suggest

ATARI_FRAMES = 108_000  # Half an hour of play, the usual cap on a game.


def make(name: str, settings: Environment) -> HostedEnv:
    if settings.kwargs:
        raise UsageError("Atari takes no environment.kwargs. Its options are settings.")
    settings = replace(settings, history=settings.history or 4)
    with closing(Atari(name, settings, 1)) as sample:
        spaces: Any = sample.single_observation_space, sample.single_action_space
    env = HostedEnv(partial(Atari, name, settings), spaces[0], spaces[1], settings)
    env.may_mask, env.repeats_games, env.bytes_each = False, True, 10**6
    env.step_limit, env.baselines = ATARI_FRAMES // settings.frame_skip, BASELINES.get(plain(name))
    return env


class Atari(VectorWrapper):
    """Whole games with raw rewards, one frame at a time. `info["life_lost"]` marks a lost life."""

    def __init__(self, name: str, settings: Environment, count: int) -> None:
        game = _rom(name)
        from ale_py.vector_env import AtariVectorEnv

        height = round(settings.frame_size / (1 - settings.crop_top - settings.crop_bottom))
        top = min(round(height * settings.crop_top), height - settings.frame_size)
        self._rows = slice(top, top + settings.frame_size)
        super().__init__(
            AtariVectorEnv(
                game,
                count,
                max_num_frames_per_episode=min(
                    settings.max_steps * settings.frame_skip or ATARI_FRAMES, 2**31 - 1
                ),
                repeat_action_probability=settings.sticky_actions,
                img_height=height,
                img_width=settings.frame_size,
                grayscale=settings.grey,
                stack_num=1,
                frameskip=settings.frame_skip,
                maxpool=settings.max_pool and settings.frame_skip > 1,
                noop_max=settings.noops,
                reward_clipping=False,
                use_fire_reset=False,
            )
        )
        shape = (settings.frame_size, settings.frame_size, 1 if settings.grey else 3)
        self.single_observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, (count, *shape), np.uint8)
        self._shape, self._marks_lives = (count, *shape), settings.life_loss

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if isinstance(seed, list):
            seed = np.array(seed) % 2**31  # ALE's seeds are signed.
        frames, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return self._cropped(frames), info

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        frames, reward, terminated, truncated, info = self.env.step(np.asarray(actions, np.int32))
        if self._marks_lives:
            info["life_lost"] = info["lives"] < self._lives
        self._lives = np.where(terminated | truncated, -1, info["lives"])
        return self._cropped(frames), reward, terminated, truncated, info

    def _cropped(self, frames: np.ndarray) -> np.ndarray:
        return frames[:, 0, self._rows].reshape(self._shape)


def _rom(name: str) -> str:
    """ALE's name for a game, given as Pong, MsPacman, ms_pacman or ALE/MsPacman-v5."""
    try:
        from ale_py import ALEInterface, roms
    except ImportError:
        raise UsageError(
            "Atari needs ale-py, which has no build for Python 3.15 or newer yet. Install muzero "
            'with its extra `atari` on Python 3.14: python3.14 -m pip install ".[atari]"'
            if sys.version_info >= (3, 15)
            else 'Atari needs the extra `atari`. In the checkout: pip install ".[atari]"'
        ) from None
    known = {plain(rom): rom for rom in roms.get_all_rom_ids()}
    if plain(name) not in known:
        titles = [rom.title().replace("_", "") for rom in known.values()]
        raise UsageError(f"ALE has no game {name!r}. {suggest(name.title(), titles)}")
    # Given one of its games for two players, ALE would end the process.
    path = roms.get_rom_path(known[plain(name)])
    if not (path and ALEInterface.isSupportedROM(path)):
        raise UsageError(f"ALE cannot run {name} for one player. Choose another game.")
    return known[plain(name)]
