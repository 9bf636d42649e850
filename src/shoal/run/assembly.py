from collections.abc import Callable

from shoal.core.hub import Hub
from shoal.run.hub.models import HubModels
from shoal.run.hub.steps import HubSteps
from shoal.run.hub.tasks import HubTasks
from shoal.run.hub.trunk import HubTrunk
from shoal.run.landing.pipeline import LandingPipeline
from shoal.run.modes.base import RunMode
from shoal.run.modes.contest import ContestMode
from shoal.run.modes.merge import MergeMode
from shoal.run.modes.trunk import TrunkMode
from shoal.run.scheduler import AgentScheduler
from shoal.run.wiring import RunServices


def choose_mode(services: RunServices) -> RunMode:
    if incoming := services.created.incoming:
        return MergeMode(services, incoming)
    if services.plan.team.competes and services.judge:
        return ContestMode(services, services.judge)
    return TrunkMode(services)


class Assembly:
    """The parts that agents work through, connected: the scheduler, the landing pipeline and the hub."""

    def __init__(
        self,
        services: RunServices,
        mode: RunMode,
        time_used: Callable[[], float],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        context = services.context
        self.mode = mode
        self.scheduler = AgentScheduler(services, on_failure)
        self.pipeline = LandingPipeline(services, mode, self.scheduler)
        self.models = HubModels(services.plan, services.caller, services.task_tree, time_used)
        self.hub = self.scheduler.hub = Hub(
            self.models,
            HubTasks(context, services.mechanisms, services.created, mode.research),
            HubTrunk(context, self.pipeline, services.workspaces),
            HubSteps(services.journal),
            mode.research,
            context.mechanisms,
        )
