"""The validation contract, and then the features that claim its assertions."""

from typing import Any

from pydantic import BaseModel, Field

from shoal import Call, Count, Crew, Handoff, Strings, TaskSpec, Tool
from shoal.teams.common.asking import UnusableError, ask_until_usable

Contract = dict[str, str]
"""Assertions by their names: A1, A2 and so on."""


class Assertions(BaseModel):
    """The arguments of `write_contract`. The class's name is stored."""

    assertions: Strings = Field(min_length=1, max_length=200, description="Each is one behaviour that can be tested.")


class Feature(BaseModel):
    """The arguments of `add_feature`. The class's name is stored."""

    milestone: Count = Field(description="From 1. The features of one milestone are built at the same time.")
    task: str = Field(min_length=1, description="All that its worker needs to know. Start with a one-line title.")
    claims: Strings = Field(min_length=1, description="The assertions that it makes true, such as A1.")


async def keep(call: Call, arguments: BaseModel) -> str:
    await call.keep({type(arguments).__name__: arguments.model_dump()})
    return "Recorded."


async def kept(crew: Crew, handoff: Handoff, kind: type[BaseModel]) -> list[dict[str, Any]]:
    return [each[kind.__name__] for each in await crew.kept(handoff) if kind.__name__ in each]


TOOLS: list[Tool[Any]] = [
    Tool("write_contract", "State the whole validation contract. A second call replaces it.", Assertions, keep),
    Tool("add_feature", "Add a feature to the plan, once the contract is settled.", Feature, keep),
]


async def write_contract(crew: Crew) -> Contract:
    async def read(handoff: Handoff) -> Contract:
        drafts = await kept(crew, handoff, Assertions)
        texts = [text.strip() for draft in drafts[-1:] for text in draft["assertions"] if text.strip()]
        if not texts:
            raise UnusableError("no assertion was given to write_contract")
        return {f"A{number}": text for number, text in enumerate(texts, 1)}

    brief = crew.prompt("planner", "mission-contract", goal=crew.goal)
    spec = TaskSpec("planner", brief, "planner", "The contract", output="report")
    return await ask_until_usable(crew, "contract", spec, read)


async def plan_milestones(crew: Crew, contract: Contract) -> list[list[Feature]]:
    async def read(handoff: Handoff) -> list[list[Feature]]:
        features = [Feature(**each) for each in await kept(crew, handoff, Feature)]
        for feature in features:
            feature.claims = [claim.strip().upper() for claim in feature.claims]
        claimed = {claim for feature in features for claim in feature.claims}
        if unknown := sorted(claimed - contract.keys()):
            raise UnusableError(f"the contract has no assertion {', '.join(unknown)}")
        if unclaimed := [name for name in contract if name not in claimed]:
            raise UnusableError(f"no feature claims {', '.join(unclaimed)}")
        numbers = sorted({feature.milestone for feature in features})
        return [[feature for feature in features if feature.milestone == number] for number in numbers]

    brief = crew.prompt("planner", "mission-features", assertions=contract)
    spec = TaskSpec("planner", brief, "planner", "The features", output="report")
    return await ask_until_usable(crew, "plan", spec, read)
