"""mini-swe-agent with its stock prompts, one thread for each task. This runs in the peer's own environment."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import litellm.cost_calculator  # noqa: F401 (mini-swe-agent uses it without importing it)
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

_MODEL = "openai/gpt-4o"
"""Only a name: one that litellm does not list would cost the peer a failed look-up at every step."""


def work(url: str, saves: bool, number: int, task: str) -> None:
    config = get_config_from_spec("mini.yaml")
    config["model"]["model_kwargs"] |= {"api_base": url, "api_key": "none"}
    agent = DefaultAgent(
        LitellmModel(model_name=_MODEL, **config["model"]),
        LocalEnvironment(cwd=str(number), **config["environment"]),
        **config["agent"],
        output_path=Path(f"{number}.json") if saves else None,
    )
    assert agent.run(task)["exit_status"] == "Submitted"


def main(url: str, saving: str, *tasks: str) -> None:
    with ThreadPoolExecutor(len(tasks)) as threads:
        list(threads.map(lambda numbered: work(url, saving == "save", *numbered), enumerate(tasks)))


if __name__ == "__main__":
    main(*sys.argv[1:])
