"""The docs match the code. `python -m tests.test_docs` writes the settings page."""

import dataclasses
import itertools
import json
import re

import muzero
from muzero import config
from muzero.settings import Config
from tests.support import ROOT

SETTINGS = ROOT / "docs" / "settings.md"
OF_PLAY = ("docs/games.md", "docs/planners.md")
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
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def test_the_settings_page_is_up_to_date():
    assert SETTINGS.read_text(encoding="utf-8") == settings_page()


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for page in ("README.md", "docs/environments.md", "docs/python.md", *OF_PLAY):
        for block in blocks(page, "python"):
            exec(block, names)
    assert names["rewards"].tolist() == [1] * 4
    assert names["scores"].mean == 500
    assert muzero.load("runs/mine", networks=names["networks"]).config.network.kind == "custom"
    assert names["opening"].action.tolist() == [3, 3] and names["result"].wins == 10
    assert names["flat"].action == names["tree"].action == 1


def test_the_config_example_reads(tmp_path):
    (tmp_path / "example.toml").write_text(blocks("docs/training.md", "toml")[0])
    assert config.read(tmp_path / "example.toml").steps == 5_000_000


if __name__ == "__main__":
    SETTINGS.write_text(settings_page(), encoding="utf-8")
