"""Every setting, with its meaning and range. The values here are the `default` preset."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from muzero.config.plugins import ALGORITHMS, NETWORKS

MAX_STEPS = 2_000_000_000  # Steps are counted in 32 bits.
TABLE_OR_NETWORK = ("table", "network")
FROM_PYTHON = "python:"  # Stands in a run's settings for a factory, which cannot be stored.
LEFT_OUT = "<left out>"  # Stands in shared settings for a keyword argument that may be private.


@dataclass(frozen=True)
class Setting:
    """What a setting means and accepts. A `fixed` one cannot change when a run resumes."""

    meaning: str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    fixed: bool = False


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    start = {"default_factory" if default is dict else "default": default}
    return field(**start, metadata={"rule": Setting(meaning, **limits)})


@dataclass(frozen=True)
class Environment:
    count: int = setting(16, "Environments stepped together.", low=1, high=2**20, fixed=True)
    max_steps: int = setting(
        0, "Cut episodes off after this many steps; 0 adds no cap.", high=MAX_STEPS
    )
    kwargs: dict = setting(  # noqa: RUF009
        dict,
        "Keyword arguments of the environment, each as `environment.kwargs.NAME=VALUE`.",
        fixed=True,
    )
    history: int = setting(
        0,
        "How many of the latest observations the agent sees; 0 is 4 for Atari and 1 for the rest.",
        high=128,
        fixed=True,
    )
    last_action: bool = setting(
        False, "Each observation comes with the action that led to it.", fixed=True
    )
    clip_rewards: bool = setting(
        False, "Learn from rewards clipped to [−1, 1]. Scores stay raw.", fixed=True
    )
    recognise: bool = setting(
        True,
        "Play a few moves to tell boards and pixels from other numbers, whatever their type.",
        fixed=True,
    )
    channels: str = setting(
        "auto",
        "Where a recognised board has its planes.",
        choices=("auto", "first", "last"),
        fixed=True,
    )
    workers: bool = setting(False, "Gymnasium: each environment runs in a process of its own.")
    sticky_actions: float = setting(
        0.1, "Atari and MinAtar: the chance that the last action repeats.", high=1
    )
    frame_skip: int = setting(4, "Atari: frames for each step.", low=1, high=60, fixed=True)
    max_pool: bool = setting(True, "Atari: show the brighter of the last two frames.", fixed=True)
    frame_size: int = setting(84, "Atari: a frame's width and height.", low=8, high=256, fixed=True)
    crop_top: float = setting(
        0.0, "Atari: the share of the screen left out at the top.", high=0.4, fixed=True
    )
    crop_bottom: float = setting(0.0, "The same at the bottom.", high=0.4, fixed=True)
    grey: bool = setting(True, "Atari: grey frames, not RGB.", fixed=True)
    noops: int = setting(
        30, "Atari: a game begins with fewer idle frames than this, drawn at random.", high=1000
    )
    life_loss: bool = setting(
        False, "Atari: value targets stop at a lost life, while the game goes on.", fixed=True
    )

    def learned(self, reward: Any) -> Any:
        """Rewards as the learner sees them."""
        return reward.clip(-1, 1) if self.clip_rewards else reward


@dataclass(frozen=True)
class Network:
    kind: str = setting(
        "auto",
        "The family of networks. `auto` fits the observations; `residual` keeps an image's latent "
        "as a map, as EfficientZero does; `go` knows of chains and liberties; `custom` has a flat "
        "latent whatever the observation, which suits bodies of your own.",
        choices=tuple(NETWORKS),
        fixed=True,
    )
    precision: str = setting(
        "float32",
        "What the networks compute in. Parameters, losses and search stay in float32.",
        choices=("float32", "bfloat16"),
    )
    latent: int = setting(
        64, "Width of the latent state, or a map's channels.", low=2, high=2**14, fixed=True
    )
    hidden: int = setting(128, "Width of hidden layers.", low=1, high=2**14, fixed=True)
    layers: int = setting(
        1,
        "Hidden layers or residual blocks in each of g and f, and in an h that keeps a map.",
        low=1,
        high=64,
        fixed=True,
    )
    channels: tuple[int, ...] = setting(
        (16,),
        "Images: the channels of each 3×3 convolution in h. Boards: the features of a cell.",
        low=1,
        high=2**12,
        fixed=True,
    )
    line: int = setting(
        4,
        "Boards: the length of the straight lines of cells that f and g read.",
        low=1,
        high=31,
        fixed=True,
    )
    glimpse: int = setting(
        0,
        "Images with a plane for each kind of object: in place of the 3×3 convolutions, h reads "
        "windows up to this wide, and learns which objects to centre them on; 0 is off.",
        high=31,
        fixed=True,
    )
    glimpse_objects: int = setting(
        1, "How many different objects such windows follow.", low=1, high=16, fixed=True
    )
    standardise: bool = setting(
        True,
        "Centre and scale observations, other than categories and flags, by those seen so far.",
        fixed=True,
    )
    latent_norm: str = setting(
        "layer",
        "How latents are kept bounded: LayerNorm, or the paper's scaling to [0, 1].",
        choices=("layer", "minmax"),
        fixed=True,
    )
    value_bins: int = setting(
        61, "Bins of the value head; 1 regresses a plain number.", low=1, high=2**14, fixed=True
    )
    reward_bins: int = setting(1, "The same for the reward head.", low=1, high=2**14, fixed=True)
    support: float = setting(
        20.0, "The outermost bin, in squashed reward units.", low=0.1, high=1e4, fixed=True
    )
    scale_rewards: bool = setting(
        True,
        "Measure rewards in a unit taken from those seen, so that any scale learns alike.",
        fixed=True,
    )
    predict_discount: bool = setting(
        True,
        "g predicts the end of the episode; if not, the end is an absorbing state.",
        fixed=True,
    )
    value_prefix: bool = setting(
        False,
        "EfficientZero: an LSTM in g predicts the sum of rewards along the unroll.",
        fixed=True,
    )
    prefix_memory: int = setting(32, "Width of that LSTM.", low=1, high=2**12, fixed=True)
    projector: int = setting(
        0,
        "EfficientZero: width of the projector through which consistency is measured, as a "
        "cosine; 0 takes the squared error between latents.",
        high=2**14,
        fixed=True,
    )


@dataclass(frozen=True)
class Search:
    kind: str = setting(
        "gumbel",
        "Gumbel MuZero, or the paper's PUCT; `custom` records that Python supplied one.",
        choices=("gumbel", "puct", "custom"),
    )
    simulations: int = setting(8, "Simulations per move.", low=1, high=10**5)
    considered: int = setting(16, "Gumbel: most actions tried at the root.", low=1, high=2**12)
    value_scale: float = setting(
        0.1, "Gumbel: the weight of values against the prior, per unit of the value head's error."
    )
    prior_scale: float = setting(
        1.0, "Multiplies the root's logits in training; below 1 keeps the policy varied.", high=1
    )
    random_actions: float = setting(0.01, "Share of random moves in training.", high=1)
    random_opening: int = setting(
        0,
        "Two players: in training, the chance of a random move falls from 1 to `random_actions` "
        "over this many moves.",
        high=10**4,
    )
    decided: float = setting(
        0.0,
        "Two players: self-play cuts three games in four off once the value is this far from 0; "
        "0 plays all to the end.",
    )
    pb_c_init: float = setting(1.25, "PUCT: c₁, the weight of the prior.")
    pb_c_base: float = setting(19652.0, "PUCT: c₂, the visits at which that weight grows.", low=1)
    dirichlet_fraction: float = setting(0.25, "PUCT: share of noise in the root's prior.", high=1)
    dirichlet_alpha: float = setting(0.25, "PUCT: concentration of that noise.", low=1e-3)
    temperatures: tuple[float, ...] = setting(
        (1.0, 1.0, 0.5, 0.25), "PUCT: the temperature of moves in each equal part of the run."
    )


@dataclass(frozen=True)
class Replay:
    capacity: int = setting(100_000, "Steps kept, over all environments.", low=1, fixed=True)
    place: str = setting(
        "auto",
        "Where replay is kept; `auto` is the devices if it fits there.",
        choices=("auto", "device", "host"),
    )
    warmup: int = setting(1000, "Steps before the first update.", high=MAX_STEPS)
    priority: float = setting(
        0.0,
        "α: draw positions by their value error to this power; 0 is uniform.",
        high=2,
        fixed=True,
    )
    importance: float = setting(1.0, "β: the exponent of the importance weights.", high=1)


@dataclass(frozen=True)
class Targets:
    steps: int = setting(
        5, "n: most rewards summed before a bootstrap.", low=1, high=1000, fixed=True
    )
    td_lambda: float = setting(0.9, "λ: mixes the 1- to n-step returns; 1 is n-step alone.", high=1)
    follow_policy: bool = setting(
        False,
        "A return follows a move only as far as the search favoured it, so that exploration does "
        "not bias values.",
    )
    bootstrap: str = setting(
        "network",
        "Bootstrap from the target network, or from the stored search value as in the paper.",
        choices=("network", "search"),
    )
    network_rate: float = setting(
        0.02, "How far the target network moves to the trained one per update.", low=1e-6, high=1
    )
    reanalyse: float = setting(
        0.0,
        "Share of each batch that is searched again, for fresh policies and bootstrap values.",
        high=1,
    )
    correction_age: int = setting(
        0,
        "EfficientZero's off-policy correction: n falls by one, down to 1, for each this many "
        "steps of a sample's age; 0 is off.",
        high=MAX_STEPS,
    )


@dataclass(frozen=True)
class Loss:
    unroll: int = setting(4, "K: steps of g that are trained through.", low=1, high=100, fixed=True)
    starts: int = setting(
        4,
        "Consecutive positions that one draw from replay unrolls from. They share their targets' "
        "cost.",
        low=1,
        high=1000,
        fixed=True,
    )
    gradient_scale: float = setting(0.5, "Scales the latent's gradient at each step of g.", high=1)
    shift: int = setting(0, "Augmentation: moves images by up to this many pixels.", high=64)
    intensity: float = setting(0.0, "Augmentation: the spread of a factor on pixels.", high=0.5)
    symmetries: bool = setting(True, "Augmentation: turns and mirrors a board that allows it.")
    policy: float = setting(1.0, "Weight of the policy loss.")
    value: float = setting(1.0, "Weight of the value loss.")
    reward: float = setting(4.0, "Weight of the reward loss.")
    discount: float = setting(1.0, "Weight of the loss on the end of the episode.")
    consistency: float = setting(2.0, "Weight of the loss between g's latent and h's.")
    extra: str = setting("", "Records the names of the terms that Python supplied as `losses=`.")


@dataclass(frozen=True)
class Optimizer:
    kind: str = setting(
        "adamw",
        "AdamW; SGD with momentum 0.9; or Muon, whose updates cost more and teach more. `custom` "
        "records that Python supplied one.",
        choices=("adamw", "sgd", "muon", "custom"),
        fixed=True,
    )
    smallest_matrix: int = setting(
        64,
        "Muon updates dense layers that are at least this wide on both sides. Narrower ones, "
        "biases and the kernels of convolutions are left to AdamW.",
        low=1,
        fixed=True,
    )
    batch: int = setting(128, "Batch per update; a multiple of `loss.starts`.", low=1, high=2**20)
    updates_per_step: float = setting(
        0.125,
        "Updates per environment step, whatever the number of environments.",
        low=1e-9,
        high=1000,
    )
    learning_rate: float = setting(2e-3, "The rate at the start.")
    final_rate: float = setting(0.02, "The share of that rate left at the end.", high=1)
    weight_decay: float = setting(1e-4, "Weight decay.")
    max_gradient: float = setting(5.0, "Gradients are clipped to this norm.", low=1e-9)


@dataclass(frozen=True)
class Evaluation:
    episodes: int = setting(100, "Episodes per evaluation; 0 skips evaluation.", high=10**7)
    every: int = setting(0, "Steps between evaluations; 0 is only at the end.", high=MAX_STEPS)
    rivals: int = setting(
        2,
        "Two players: Elo is measured against the agents of this many earlier evaluations.",
        high=100,
        fixed=True,
    )
    max_steps: int = setting(
        27_000, "An episode is cut off here and counted as capped.", low=1, high=MAX_STEPS
    )


@dataclass(frozen=True)
class Gate:
    every: int = setting(
        20_000, "AlphaGo Zero: steps between challenges to the champion.", low=1, high=MAX_STEPS
    )
    games: int = setting(100, "Games in a challenge.", low=1, high=10**6)
    threshold: float = setting(
        0.55, "The share of points that wins it. A draw counts half.", high=1
    )


@dataclass(frozen=True)
class Dyna:
    planning: int = setting(
        50, "n: Q updates from the model after each real step; 0 is Q-learning.", high=10**5
    )
    model: str = setting("table", "What predicts outcomes.", choices=TABLE_OR_NETWORK, fixed=True)
    q: str = setting("table", "What holds Q.", choices=TABLE_OR_NETWORK, fixed=True)
    outcomes: int = setting(
        256,
        "The latest outcomes kept for each state and action; 1 suits a world that changes and has "
        "no chance.",
        low=1,
        high=10**6,
        fixed=True,
    )
    epsilon: float = setting(0.1, "ε: the share of random actions.", high=1)
    step_size: float = setting(0.1, "α: how far an update moves Q to its target.", high=1)
    bonus: float = setting(1e-3, "Dyna-Q+: κ, the weight of √(steps since a pair was tried).")
    hidden: int = setting(64, "Width of the networks.", low=1, high=2**14, fixed=True)
    batch: int = setting(32, "Outcomes in each step's update of the model.", low=1, high=2**16)
    learning_rate: float = setting(0.01, "Adam's rate for that update.")
    final_rate: float = setting(0.02, "The share of that rate, and of α, left at the end.", high=1)


@dataclass(frozen=True)
class AlphaGo:
    shares: tuple[float, ...] = setting(
        (11.0, 6.0, 12.0, 67.0, 4.0),
        "How the budgets divide between the supervised policy, the rollout policy, the reinforced "
        "policy, its self-play and the value network.",
        low=1e-6,
    )
    test_share: float = setting(0.1, "The share of games kept for testing.", high=0.5, fixed=True)
    rollout_rate: float = setting(0.05, "The rollout policy's learning rate.")
    reinforced_rate: float = setting(2e-4, "The policy gradient's learning rate.")
    round: int = setting(128, "Games in a round between two policies.", low=4, high=2**14)
    opponents: int = setting(
        8, "Earlier versions that the reinforced policy plays.", low=1, high=100, fixed=True
    )
    priors: str = setting(
        "supervised", "The policy that guides search.", choices=("supervised", "reinforced")
    )
    rollout_weight: float = setting(
        0.5, "λ: the weight of rollouts, against the value network, in a leaf's value.", high=1
    )
    rollouts: int = setting(2, "Rollouts from each leaf, in parallel.", low=1, high=10**4)


@dataclass(frozen=True)
class Output:
    log_every: int = setting(2000, "Steps between lines of metrics.", low=1, high=MAX_STEPS)
    checkpoint_seconds: float = setting(60.0, "Seconds between checkpoints.")


@dataclass(frozen=True)
class Config:
    env: str = setting(
        "gymnasium:CartPole-v1",
        "`gymnasium:ID`, `atari:GAME`, `minatar:GAME`, `pgx:GAME`, `maze:NAME` or `file.py:NAME`.",
        fixed=True,
    )
    algorithm: str = setting(
        "muzero",
        "MuZero learns a model to search. AlphaZero and AlphaGo Zero search the true rules of a "
        "game for two. AlphaGo learns Go in stages. Dyna learns Q in a discrete world.",
        choices=tuple(ALGORITHMS),
        fixed=True,
    )
    networks: str = setting(
        "",
        "`file.py:NAME`: a `muzero.Networks` of your own, or a function that gives one.",
        fixed=True,
    )
    games: str = setting(
        "",
        "AlphaGo: recorded games, as an SGF file or a folder or archive of them. Without it, "
        "GNU Go records some.",
        fixed=True,
    )
    start_from: str = setting(
        "",
        "An agent to fine-tune. Its reward unit and its scaling of observations stay as they are.",
        fixed=True,
    )
    seed: int = setting(
        0, "The same seed on the same CPU gives the same run.", high=2**63 - 1, fixed=True
    )
    steps: int = setting(
        200_000, "Budget in steps, summed over all environments; 0 is no limit.", high=MAX_STEPS
    )
    minutes: float = setting(0.0, "Budget in wall time; 0 is no limit.")
    devices: int = setting(
        0, "How many share the environments, replay and each batch; 0 is all that can.", high=2**20
    )
    discount: float = setting(0.995, "γ.", high=1)
    environment: Environment = Environment()
    network: Network = Network()
    search: Search = Search()
    replay: Replay = Replay()
    targets: Targets = Targets()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    evaluation: Evaluation = Evaluation()
    gate: Gate = Gate()
    alphago: AlphaGo = AlphaGo()
    dyna: Dyna = Dyna()
    output: Output = Output()

    @property
    def step_cap(self) -> int:
        """Where evaluation cuts an episode off."""
        return min(self.evaluation.max_steps, self.environment.max_steps or MAX_STEPS)

    @property
    def window(self) -> int:
        """Rows in one draw from replay: the starts, the last one's unroll, and its return."""
        return self.loss.starts + self.loss.unroll + self.targets.steps

    def spent(self, step: float, seconds: float) -> list[str]:
        """The budgets that have run out."""
        is_out = step >= (self.steps or MAX_STEPS), 0 < self.minutes * 60 <= seconds
        return list(itertools.compress(("steps", "minutes"), is_out))
