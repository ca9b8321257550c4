import dataclasses

import pytest

from muzero import config
from muzero.config.settings import Config
from muzero.devices.keys import seed_halves, seed_key
from muzero.errors import UsageError


def test_stored_settings_without_standardise_leave_it_off(tmp_path):
    (tmp_path / "a.toml").write_text("steps = 5")
    (tmp_path / "b.toml").write_text("network.standardise = true")
    assert config.read(tmp_path / "a.toml").network.standardise
    assert not config.read(tmp_path / "a.toml", stored=True).network.standardise
    assert config.read(tmp_path / "b.toml", stored=True).network.standardise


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


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("FALSE", False),
        ("True", True),
        ("None", None),
        ("[True,False]", [True, False]),
        ("[true, False, None]", [True, False, None]),
        ("(3,3)", (3, 3)),
        ("nan", float("nan")),
        ("{'a': (1, 2)}", {"a": (1, 2)}),
        ("{a = 1}", {"a": 1}),
        ("7", 7),
        ("-.5", -0.5),
        ("1e3", 1000.0),
        ('"007"', "007"),
        ("'no'", "no"),
        ("8x8", "8x8"),
        ("5#a", "5#a"),
        ("2027-01-05", "2027-01-05"),
        ("C:\\new", "C:\\new"),
        ("", ""),
    ],
)
def test_a_keyword_argument_is_what_was_meant_and_is_stored_so(text, meant, tmp_path):
    read = config.build(config.parse_overrides([f"environment.kwargs.x={text}"]))
    (tmp_path / "stored.toml").write_text(config.to_toml(read))
    for each in (read, config.read(tmp_path / "stored.toml")):
        assert repr(each.environment.kwargs["x"]) == repr(meant)
        assert not config.differences(each, read)


@pytest.mark.parametrize(
    "text", ["no", "OFF", "yes", "none", "null", "007", "3,3", "True,False", "[a,b]", "(1"]
)
def test_an_unclear_keyword_argument_is_refused(text):
    with pytest.raises(UsageError, match="could be text or not"):
        config.parse_overrides([f"environment.kwargs.x={text}"])


def test_a_settings_type_settles_what_was_meant():
    words = ["loss.symmetries=no", "environment.grey=FALSE", "seed=007", "network.channels=(4,8)"]
    read = config.build(config.parse_overrides([*words, "start_from=2024"]))
    assert (read.loss.symmetries, read.environment.grey, read.seed) == (False, False, 7)
    assert (read.network.channels, read.start_from) == ((4, 8), "2024")


def test_every_seed_of_63_bits_has_its_own_key():
    seeds = (0, 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**63 - 1)
    read = [config.build(config.parse_overrides([f"seed={seed}"])).seed for seed in seeds]
    assert tuple(read) == seeds
    assert len({tuple(seed_key(seed_halves(seed)).tolist()) for seed in read}) == len(seeds)


@pytest.mark.parametrize(
    "words",
    [
        ["seed=1", "steps=5", "seed=2"],
        ["environment.kwargs={a=1}", "environment.kwargs.a=2"],
        ["search.kind=puct", "search={kind='gumbel'}"],
    ],
)
def test_a_key_with_two_values_is_refused(words):
    with pytest.raises(UsageError, match="is given twice"):
        config.parse_overrides(words)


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
        ("search.kind=3", "'gumbel' or 'puct'"),
        ("seed=9223372036854775808", "seed must be a whole number from 0 to"),
        pytest.param("network.channels=" + "[" * 5000 + "]" * 5000, "a list of", id="deep"),
        ("steps=0", "would never end"),
        ("optimizer.batch=7", "multiple of loss.starts"),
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
        pytest.param(b"x = " + b"[" * 5000 + b"]" * 5000, "nested more than", id="lists"),
        pytest.param(b"x = " + b"{a=" * 5000 + b"1" + b"}" * 5000, "nested more than", id="tables"),
        pytest.param(b"[" + b"a." * 5000 + b"a]", "nested more than", id="sections"),
        pytest.param(
            b"environment.kwargs.x = " + b"[" * 99 + b"]" * 99, "nested more", id="kwargs"
        ),
        pytest.param(b"steps = " + b"9" * 5000, "not valid TOML", id="digits"),
        (b'"search.kind" = "puct"\n[search]\nkind = "gumbel"', "given twice"),
        (b'extends = "cartpol"', "Did you mean 'cartpole'"),
        (b"[serach]\nkind = 'puct'", "bad.toml: Unknown setting 'serach.kind'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        config.read(tmp_path / "bad.toml")
