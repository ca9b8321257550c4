"""A user's own networks, losses, callbacks, search and optimiser keep all that a run has."""

import re
import shutil

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import mctx
import numpy as np
import optax
import pytest

import muzero
from muzero import config
from muzero.cli import main
from muzero.objectives import targets
from muzero.objectives.loss import unrolled_loss
from muzero.storage.metrics import read_metrics
from muzero.training import unused
from muzero.training.algorithm import Parts
from muzero.training.assembly import model_and_env
from tests.support import CATCH, KEY, ROOT, TINY, random_model, random_rows, words

RUN = TINY | {"env": CATCH}


class Sows(nn.Module):
    """As a g or an f."""

    label: str
    loss: float = 0.25

    @nn.compact
    def __call__(self, latent, *action):
        self.sow("losses", self.label, jnp.full(len(latent), self.loss))
        features = nn.Dense(8)(latent.reshape(len(latent), -1))
        return (features, features) if action else features


def always_last(params, rng_key, root, recurrent_fn, num_simulations, invalid_actions):
    """The last legal action."""
    actions = jnp.argmax(jnp.arange(1, 4) * ~invalid_actions, -1)
    return mctx.PolicyOutput(
        action=actions, action_weights=jax.nn.one_hot(actions, 3), search_tree=None
    )


OWN = {
    "networks": muzero.Networks(dynamics=Sows("by_g"), prediction=Sows("by_f", 0.5)),
    "losses": {"tidy": lambda unroll: 0.1 * unroll.latents**2},
    "search": always_last,
    "optimizer": optax.sgd(0.01, momentum=0.5),
}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run that a callback ended, and what that callback saw."""
    folder, seen = tmp_path_factory.mktemp("stopped"), []
    jax.config.update("jax_disable_most_optimizations", True)

    def note(metrics, agent):
        seen.append((metrics, agent))
        return 7  # Only True stops.

    callbacks = [lambda metrics, agent: metrics["step"] >= 300, note]
    muzero.train(
        "default", RUN | {"evaluation.episodes": 2}, out=folder, callbacks=callbacks, **OWN
    )
    return folder, seen


def test_a_callback_gets_every_line_with_the_agent_as_it_was_and_can_end_the_run(stopped):
    folder, seen = stopped
    lines = read_metrics(folder / "metrics.jsonl")
    assert [metrics for metrics, _ in seen] == lines
    assert [line["step"] // 100 for line in lines] == [1, 2, 3, 3] and "eval_return" in lines[-1]
    assert len({float(agent.params["value_error"]) for _, agent in seen}) == 3
    saved = muzero.load(folder, networks=OWN["networks"], search=always_last)
    chex.assert_trees_all_equal(seen[-1][1].params, saved.params)


def test_own_and_sown_losses_are_logged_by_name_and_own_search_plays(stopped):
    line, agent = stopped[1][-2]
    assert (line["by_g_loss"], line["by_f_loss"], line["policy_entropy"]) == (0.25, 0.5, 0)
    assert line["tidy_loss"] > 0
    assert agent.act(KEY, np.zeros((1, 6, 5)), [[1, 1, 0]]).action.tolist() == [1]


def test_a_run_with_own_parts_resumes_like_an_unbroken_one(stopped, tmp_path):
    run = shutil.copytree(stopped[0], tmp_path / "run")
    resumed = muzero.resume(run, {"evaluation.episodes": 0}, **OWN)
    unbroken = muzero.train("default", RUN, out=tmp_path / "unbroken", **OWN)
    chex.assert_trees_all_equal(resumed.params, unbroken.params)


@pytest.mark.parametrize("part", OWN)
def test_a_part_that_is_not_given_again_is_asked_for(stopped, part):
    with pytest.raises(muzero.UsageError, match=f"{part}="):
        muzero.resume(stopped[0], **{name: x for name, x in OWN.items() if name != part})


def test_a_callback_that_fails_loses_nothing(stopped, tmp_path):
    run = shutil.copytree(stopped[0], tmp_path / "run")
    with pytest.raises(ZeroDivisionError, match="Stopped and saved at step 40"):
        muzero.resume(run, {"evaluation.episodes": 0}, callbacks=[lambda *_: 1 / 0], **OWN)


def test_own_and_sown_losses_are_averaged_and_added():
    model, params = random_model({})
    sowing = type(model)(model.config, model.spec, None, OWN["networks"])
    for each, extra, added in (
        (model, {"next": lambda unroll: unroll.real.observations[1:]}, None),
        (sowing, {}, 0.75),
    ):
        rows, params = random_rows(each), params if each is model else jax.jit(each.init)(KEY)

        def loss(extra, each=each, params=params, rows=rows):
            batch = targets.build(each, params, KEY, rows, np.zeros(1))
            return unrolled_loss(each, params, params, batch, 1.0, extra)

        total, report = jax.jit(lambda extra=extra, loss=loss: loss(extra))()
        weights = vars(each.config.loss)
        built_in = sum(weights[name] * x for name, x in report.losses.items() if name in weights)
        following = rows.observation[0, [1, 2, 2, 3]].mean()  # Two steps from each of two starts.
        assert total - built_in == pytest.approx(added or following, abs=1e-5)


def test_a_sown_nan_stops_the_run_and_is_named(tmp_path):
    networks = muzero.Networks(prediction=Sows("odd", np.nan))
    with pytest.raises(muzero.RunError, match="The odd loss is NaN"):
        muzero.train("default", RUN, networks=networks, out=tmp_path)


@pytest.mark.parametrize("preset", ["go9", "connect_four", "atari_100k", "minatar"])
def test_only_the_given_network_is_replaced(preset):
    def shapes(networks):
        parts = Parts(networks=networks)
        model, _ = model_and_env(config.read(preset, {"algorithm": "muzero"}), parts, None)
        return jax.eval_shape(model.init, KEY)["networks"]

    theirs, ours = shapes(None), shapes(muzero.Networks(prediction=Sows("x")))
    assert ours.pop("prediction") != theirs.pop("prediction") and ours == theirs


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, latent):
        return nn.BatchNorm(use_running_average=False)(latent)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"networks": Sows("x")}, "must be a muzero.Networks"),
        ({"networks": muzero.Networks(prediction=Normalised())}, "batch_stats"),
        ({"networks": muzero.Networks(Sows("x")), "overrides": {"network.latent": 4}}, "latent"),
        ({"losses": [abs]}, "a dict from names"),
        ({"losses": {"value": lambda unroll: 0.0}}, "Two losses are called 'value'"),
        ({"losses": {"mine": lambda unroll: unroll.nothing}}, "'mine' raised AttributeError"),
        ({"callbacks": print}, "a list of functions"),
        ({"optimizer": optax.adam}, "such as optax.adam"),
        ({"losses": OWN["losses"], "overrides": {"algorithm": "dyna_q"}}, "takes no losses="),
    ],
)
def test_a_bad_part_is_named_before_anything_is_written(given, message, tmp_path):
    given = given | {"overrides": RUN | given.get("overrides", {})}
    with pytest.raises(muzero.UsageError, match=message):
        muzero.train("default", out=tmp_path / "run", **given)
    assert not list(tmp_path.iterdir())


NETWORKS = """
import flax.linen as nn, muzero

def make(settings):
    return muzero.Networks(prediction=nn.Dense(settings.hidden))
"""


def test_networks_from_a_file_work_in_every_command_once_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(NETWORKS)
    settings = words(TINY | {"env": "pgx:tic_tac_toe", "steps": 100, "evaluation.rivals": 0})
    quickly = ["--simulations", "0"]
    assert main(["train", "default", "networks=nets.py:make", *settings, "--out", "run"]) == 0
    assert main(["eval", "run", "--episodes", "2", *quickly]) == 0
    assert str(tmp_path).encode() not in (tmp_path / "run" / "weights.safetensors").read_bytes()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    for command in (["eval", "run"], ["resume", "run"], ["eval", "run/weights.safetensors"]):
        assert main(command) == 2 and "name it yourself: networks=" in capsys.readouterr().err
    for command in (
        ["match", "run", "run/weights.safetensors", "--games", "2", *quickly],
        ["play", "run", "--gif", "a.gif", "--moves", "1", *quickly],
        ["resume", "run"],
        ["report", "run", "--checks", "0"],
    ):
        assert main([*command, "networks=nets.py:make"]) == 0


@pytest.mark.parametrize(
    ("preset", "idle", "used"),
    [
        ("cartpole", "dyna.planning=5 network.glimpse=7 network.line=3", "network.layers=2"),
        ("cartpole", "search.pb_c_init=2 replay.importance=1 gate.games=4", "search.considered=2"),
        (
            "cartpole",
            "environment.noops=3 loss.shift=1 loss.symmetries=no",
            "environment.workers=no",
        ),
        ("minatar", "network.channels=[4] environment.workers=no", "environment.sticky_actions=0"),
        ("minatar", "network.prefix_memory=4 search.decided=1", "network.glimpse=5 loss.shift=1"),
        ("tic_tac_toe", "loss.unroll=2 network.latent=4 gate.every=5", "network.line=2"),
        ("maze", "search.simulations=4 dyna.bonus=1 dyna.hidden=4", "dyna.planning=5"),
        ("maze_shortcut", "optimizer.batch=4", "dyna.bonus=1"),
        ("alphago9", "replay.warmup=1 search.value_scale=1", "alphago.rollouts=1 network.layers=1"),
    ],
)
def test_a_setting_without_effect_is_named(preset, idle, used):
    overrides = config.parse_overrides(f"{idle} {used}".split())
    built = model_and_env(config.read(preset, overrides), Parts(), None)
    named = [remark.split()[0] for remark in unused.remarks(overrides, *built)]
    assert named == re.findall(r"(\S+)=", idle)


def test_only_what_the_user_wrote_is_named_and_before_training(tmp_path, capsys):
    (tmp_path / "mine.toml").write_text('extends = "maze"\nsearch.kind = "gumbel"')
    overrides = {"steps": 5, "loss.unroll": 2, "evaluation.episodes": 0}
    muzero.train(tmp_path / "mine.toml", overrides, out=tmp_path / "run")
    before = capsys.readouterr().err.partition("Training on")[0]
    assert re.findall(r"(\S+) has no effect", before) == ["search.kind", "loss.unroll"]
    assert "search.kind" not in config.typed(tmp_path / "run" / "config.toml", {})


def test_presets_extend_only_plain_bases():
    texts = {path.stem: path.read_text("utf-8") for path in config.PRESETS.glob("*.toml")}
    bases = {name for text in texts.values() for name in re.findall('extends = "(.*)"', text)}
    assert bases == {"board", "dyna", "minatar"} and not any("extends =" in texts[x] for x in bases)


def test_no_code_outside_the_algorithms_asks_which_one_runs():
    """import-linter sees imports, and this sees comparisons."""
    asks = re.compile(r"algorithm (==|!=|in |not in )|algorithm\.(starts|ends)with")
    sources = (x for x in (ROOT / "muzero").rglob("*.py") if "algorithms" not in x.parts)
    assert [path.name for path in sources if asks.search(path.read_text("utf-8"))] == []
