import re
import tomllib

import pytest

from shoal.config.schema.mechanisms import MECHANISMS, Lens
from shoal.config.schema.programs import McpConfig, ProgramConfig
from shoal.config.schema.run import CheckConfig, Config, Limits, ModelConfig
from shoal.config.schema.services import ServiceConfig
from shoal.teams import TEAMS
from tests.docs.pages import PAGES, README, ROOT

OWN_PAGES = {
    "artifact": "judge.md",
    "claims": "flat.md",
    "board": "flat.md",
    "cases": "cases.md",
    "reference": "reference.md",
    "held_out": "held-out.md",
    "oracle": "oracle.md",
    "outputs": "outputs.md",
    "builds": "builds.md",
    "hooks": "unattended.md",
    "stall": "unattended.md",
}
TABLES = [Config.model_fields[name].annotation for name in MECHANISMS if name not in OWN_PAGES]


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (
            "config.md",
            Config.model_fields.keys()
            - {
                "check",
                "limits",
                "roles",
                "models",
                "teams",
                "prompts",
                "resources",
                "programs",
                "mcp",
                *MECHANISMS,
                *OWN_PAGES,
            },
        ),
        ("coherence.md", {key for table in (*TABLES, Lens) for key in table.model_fields} - {"enabled", "lenses"}),
        ("config.md", [*CheckConfig.model_fields, *Limits.model_fields]),
        ("config.md", [path.stem for path in ROOT.glob("src/**/prompts/*.md")]),
        *(
            (name, Config.model_fields[table].annotation.model_fields.keys() - {"enabled"})
            for table, name in OWN_PAGES.items()
        ),
        ("programs.md", ProgramConfig.model_fields),
        ("mcp.md", McpConfig.model_fields),
        ("services.md", ServiceConfig.model_fields),
        ("models.md", ModelConfig.model_fields),
        *(
            ("teams.md" if name in ("solo", "best-of", "lead") else f"{name}.md", team.options.model_fields)
            for name, team in TEAMS.items()
        ),
    ],
)
def test_every_key_has_a_row(name, keys):
    first_cells = "".join(re.findall(r"^\|[^|]*", page(name), re.MULTILINE))
    assert [key for key in keys if f"`{key}`" not in first_cells] == []


def test_config_examples_are_valid():
    pages = [path for path in PAGES if path.stem not in ("lab", "tasks")]  # The lab's tests read those.
    examples = [text for path in pages for text in re.findall(r"```toml\n(.*?)```", path.read_text(), re.DOTALL)]
    assert examples
    for example in examples:
        for team, options in Config.model_validate(tomllib.loads(example)).teams.items():
            TEAMS[team].options.model_validate(options)


def links(path):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path))
    return [((path.parent / (target or path.name)).resolve(), anchor) for target, anchor in found]


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    named = re.findall(r'<a id="(.*?)"', prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings} | set(named)


def test_links_lead_somewhere():
    broken = [
        f"{path.name} links to {target.name}#{anchor}"
        for path in PAGES
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


def test_the_readme_has_a_row_for_every_team():
    assert sorted(re.findall(r"(?m)^\|[^|]*\| \[`([\w-]+)`\]\(.*?\):", README.read_text())) == sorted(TEAMS)
