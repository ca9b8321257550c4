import dataclasses

import pytest

from muzero import config
from muzero.errors import UsageError
from muzero.settings import Config


def test_stored_settings_without_standardise_leave_it_off():
    assert config.build({}).network.standardise
    assert not config.build({}, stored=True).network.standardise
    assert config.build({"network.standardise": True}, stored=True).network.standardise


@pytest.mark.parametrize("preset", config.preset_names())
def test_a_preset_written_in_full_reads_back_the_same(tmp_path, preset):
    (tmp_path / "full.toml").write_text(config.to_toml(config.read(preset)))
    assert config.read(tmp_path / "full.toml") == config.read(preset)


def test_default_is_the_schemas_values():
    assert config.read("default") == Config()


@pytest.mark.parametrize("game", ["asterix", "breakout", "freeway", "seaquest", "space_invaders"])
def test_the_minatar_presets_differ_in_env_alone(game):
    shared = dataclasses.replace(config.read("minatar"), env=f"minatar:{game}")
    assert config.read(f"minatar_{game}") == shared


def test_overrides_beat_the_file_which_beats_what_it_extends(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "cartpole"\nseed = 1\nenv = "mine.py:Env"')
    (tmp_path / "top.toml").write_text('extends = "base.toml"\nseed = 2\ndiscount = 0.5')
    read = config.read(tmp_path / "top.toml", {"discount": 0.25, "search": {"kind": "puct"}})
    assert (read.seed, read.discount, read.search.kind) == (2, 0.25, "puct")
    assert read.network == config.read("cartpole").network
    assert read.env == f"{tmp_path.resolve() / 'mine.py'}:Env"


def test_a_presets_keyword_arguments_go_with_its_environment():
    assert config.read("frozen_lake").environment.kwargs == {"is_slippery": False}
    assert config.read("frozen_lake", {"env": "gymnasium:Taxi-v4"}).environment.kwargs == {}


def test_overrides_are_read_as_people_type_them():
    words = ["steps=1e6", "seed=1_000", "discount=.5", "network.channels=[4, 8]", "env=a b=c"]
    read = config.build(config.parse_overrides([*words, "network.value_prefix=True"]))
    assert (read.steps, read.seed, read.discount, read.env) == (10**6, 1000, 0.5, "a b=c")
    assert type(read.steps) is int and read.network.channels == (4, 8) and read.network.value_prefix


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "réglage 1.toml"
    path.write_bytes("\ufeff# é\r\nsteps = 1e6\r\n[search]\r\nkind = 'puct'\r\n".encode())
    assert config.read(path) == config.build({"steps": 1_000_000, "search.kind": "puct"})


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("search.simulatons=4", "Did you mean 'search.simulations'"),
        ("learning_rate=1", "Did you mean 'optimizer.learning_rate'"),
        ("steps=many", "steps must be a whole number"),
        ("steps=1.5", "steps must be a whole number"),
        ("steps=true", "steps must be a whole number"),
        ("steps=-1", "from 0 to 2,000,000,000"),
        ("discount=1.5", "discount must be a number from 0 to 1"),
        ("discount=nan", "discount must be a number"),
        ("minutes=inf", "minutes must be a number"),
        ("search.kind=uct", "'gumbel' or 'puct'"),
        ("network.channels=[]", "a list of one or more"),
        ("network.channels=[0]", "Each of network.channels"),
        ("network.value_prefix=1", "true or false"),
        ("env=3", "env must be text"),
        ("steps=0", "would never end"),
        ("optimizer.batch=7", "multiple of loss.starts"),
        ("replay.capacity=10", "replay.capacity must be at least"),
        ("seed", "Write key=value"),
    ],
)
def test_a_bad_setting_is_named(word, message):
    with pytest.raises(UsageError, match=message):
        config.read("default", config.parse_overrides([word]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = ", "not valid TOML"),
        ("steps = 1".encode("utf-16"), "not UTF-8"),
        (b'extends = "bad.toml"', "extends itself"),
        (b'extends = "cartpol"', "Did you mean 'cartpole'"),
        (b"[serach]\nkind = 'puct'", "bad.toml: Unknown setting 'serach.kind'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        config.read(tmp_path / "bad.toml")
