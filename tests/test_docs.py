"""The docs match the code. `python -m tests.test_docs` writes the settings page."""

import dataclasses
import itertools
import json
import re
import shlex

from muzero import cli, config
from muzero.config.settings import Config
from tests.support import ROOT

SETTINGS = ROOT / "docs" / "settings.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HEADING = """# Settings

The values are the `default` preset's; `muzero presets NAME` prints any other. A setting marked •
cannot change when a run resumes.
"""


def settings_page():
    defaults = config.flatten(dataclasses.asdict(Config())) | {config.KWARGS: {}}
    lines = [HEADING]
    for section, keys in itertools.groupby(config.SCHEMA, lambda key: key.rpartition(".")[0]):
        lines += [f"## {section or 'The run'}\n", "| Key | Default | Meaning |\n|---|---|---|"]
        for key in keys:
            rule = config.SCHEMA[key][1]
            choices = f" ({', '.join(f'`{c}`' for c in rule.choices)})" if rule.choices else ""
            name = f"`{key}`" + " •" * rule.fixed
            lines.append(f"| {name} | `{json.dumps(defaults[key])}`{choices} | {rule.meaning} |")
        lines.append("")
    return "\n".join(lines)


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_settings_page_is_up_to_date():
    assert SETTINGS.read_text(encoding="utf-8") == settings_page()


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for page in PAGES:
        for block in blocks(page, "python"):
            exec(block, names)
    assert names["rewards"].tolist() == [1] * 4
    assert names["scores"].mean == 500
    assert names["opening"].action.tolist() == [3, 3] and names["result"].wins == 10
    assert names["flat"].action == names["tree"].action == names["action"] == 1


def test_the_commands_parse_and_name_real_presets_settings_and_agents(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [
        x
        for page in PAGES
        for block in blocks(page, "sh")
        for x in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(x, comments=True) for x in lines if re.match(r"muzero [^[{]*$", x)]
    assert len(commands) > 30
    for _, *arguments in commands:
        options = cli.parse(arguments)
        if arguments[0] == "train":
            config.read(options.config, config.parse_overrides(options.settings))
        for name in re.findall(r"pretrained:(\w+)", " ".join(arguments)):
            assert name in config.pretrained_names()


def test_links_and_pointers_into_the_code_lead_somewhere():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), file
            if heading:
                titles = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert heading in [
                    re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles
                ]
        for file in re.findall(r"`(\w+/[\w/]+\.py)`", text):
            assert (ROOT / "muzero" / file).exists() or (ROOT / file).exists(), file
        for file, name in re.findall(r"`([\w/]+\.py)`: `(\w+)`", text):
            assert re.search(rf"(def|class) {name}\b", (ROOT / "muzero" / file).read_text("utf-8"))


def test_every_shipped_agent_is_listed_and_all_are_small():
    listed = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert all(f"| `{name}` | `muzero train {name}" in listed for name in config.pretrained_names())
    sizes = [path.stat().st_size for path in config.PRETRAINED.iterdir()]
    assert len(sizes) == 10 and sum(sizes) < 20e6


def test_the_muzero_path_is_as_short_as_the_docs_say():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    files = re.findall(r"`([\w/]+\.py)`", text.split("## Reading MuZero")[1].split("They come")[0])
    assert 1000 < sum((ROOT / "muzero" / x).read_text("utf-8").count("\n") for x in files) < 2000


def test_the_config_example_reads(tmp_path):
    (tmp_path / "example.toml").write_text(blocks(ROOT / "docs" / "training.md", "toml")[0])
    assert config.read(tmp_path / "example.toml").steps == 5_000_000


if __name__ == "__main__":
    SETTINGS.write_text(settings_page(), encoding="utf-8")
