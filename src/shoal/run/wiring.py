"""The parts of one run, wired together from its folder and its plan."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from shoal.cluster.cluster import Cluster
from shoal.cluster.command_queue import ClusterCommandQueue
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspaces
from shoal.core.semaphore import PrioritySemaphore
from shoal.core.wire import Provider
from shoal.core.work import Ceiling, Change, Task
from shoal.git.conventions import fix_conventions
from shoal.git.store import Store
from shoal.journal.events import RunCreated
from shoal.journal.pauses import Pauses
from shoal.journal.writer import Journal
from shoal.judge.building import build_judge
from shoal.judge.copies import JudgeWorkspaces
from shoal.judge.held_out.checks import HeldOut
from shoal.judge.oracle.bisection import Oracle
from shoal.judge.outputs.collector import Outputs
from shoal.judge.protection.protected_files import Protection
from shoal.mechanisms.base import Submission
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.registry import Mechanisms
from shoal.memory.memory import Memory
from shoal.models.budget.ledger import Ledger
from shoal.models.caller import Caller
from shoal.research.recorder import ResultRecorder
from shoal.research.research import Research
from shoal.run.delivery.excluded_folders import ExcludedFolders
from shoal.run.delivery.untested import UntestedChanges
from shoal.run.landing.queue import MergeQueue
from shoal.run.landing.reasons import Reasons
from shoal.run.landing.rules import LandingRules
from shoal.run.modes.merge import Merging
from shoal.run.placement import ClusterPlacement, coordinator_resources, why_judge_stays_local
from shoal.run.plan import Plan
from shoal.run.start.instructions import instructions_of
from shoal.run.start.omitted_folders import carry_omitted
from shoal.run.start.preparation import Preparation
from shoal.run.start.shared_paths import shared_paths
from shoal.run.workspace_factory import WorkspaceFactory
from shoal.sandbox.resources.command_queue import CommandQueue
from shoal.stored.home import RunFolder
from shoal.tasks.tree import TaskTree
from shoal.trunk.trunk import Trunk
from shoal.workspace.reference.program import Reference

if TYPE_CHECKING:
    from shoal.programs.gateway.provider import GatewayState


class RunServices:
    def __init__(
        self,
        folder: RunFolder,
        journal: Journal,
        created: RunCreated,
        plan: Plan,
        environ: Mapping[str, str],
        cluster: Cluster | None = None,
    ) -> None:
        config = plan.config
        self.folder, self.journal, self.created, self.plan = folder, journal, created, plan
        self.repo, self.environ = Path(created.repo), environ
        if not (self.repo / ".git").exists():
            raise UsageError(
                f"The run's repository is no longer at {self.repo}.",
                f"Move it back to resume. What has landed is on the branch `trunk` of {folder.repository}.",
            )
        fix_conventions(self.repo, folder.repository, created.start)
        self.store = Store(folder.repository, journal, self.repo)
        self.trunk = Trunk(self.store, journal, created.start)
        self.start = self.trunk.commit(created.start)
        self.protection = Protection(config, self.store, self.start.tree, created.subfolder, plan.team.competes)
        self.shared = shared_paths(config, self.repo, created.subfolder, self.start.tree)
        read = self.store.read
        self.preparation = Preparation(
            config, created, self.start.tree, read, self.shared, folder.path, environ, on_cluster=bool(cluster)
        )
        self.untested = UntestedChanges(config, created, self.start.tree, read, self.preparation, environ)
        config = self.preparation.config
        self.reference = Reference(config, folder.path, self.repo, environ) if config.reference.program else None
        secrets = {name for model in plan.models.values() for name in model.secret_variables}
        self.turns = (
            ClusterCommandQueue.of_run(coordinator_resources(config), environ, journal)
            if cluster
            else CommandQueue.of_run(config, environ, journal, plan.program)
        )
        self.workspace_factory = WorkspaceFactory(
            self.repo,
            created.subfolder,
            folder.home,
            folder.path,
            self.store,
            self.reference,
            environ,
            secrets,
            self.turns,
            journal,
            self.preparation,
        )
        self.placement = (
            ClusterPlacement(cluster, plan, self.workspace_factory, self.shared, self.trunk, journal)
            if cluster
            else None
        )
        judge_placement = None if why_judge_stays_local(config) else self.placement
        self.copies: JudgeWorkspaces = (
            judge_placement.workspaces if judge_placement else self.workspace_factory.workspaces(config, self.shared)
        )
        """The judge's."""
        self.workspaces: Workspaces = self.placement.workspaces if self.placement else self.copies
        self.excluded_folders = ExcludedFolders(config, created.subfolder, self.start.tree)
        self.merging = Merging(config, self.store, self.trunk, created, created.incoming) if created.incoming else None
        if created.continues and not self.merging:
            carry_omitted(self.store, self.trunk, self.excluded_folders)
        self.judge = None
        self.outputs = Outputs(config, journal, self.store, folder.path, self.excluded_folders.as_delivered)
        if config.is_judged:
            self.judge = build_judge(
                config,
                journal,
                self.store,
                self.copies,
                self.protection,
                created.start,
                self.reference,
                self.excluded_folders.as_delivered,
                self.outputs,
            )
            if judge_placement:
                fleet, judge = judge_placement.fleet, self.judge
                fleet.listeners.append(lambda: judge.allow_at_once(fleet.benches))
        self.held_out = self.oracle = None
        if config.held_out.path:
            is_apart = config.downloads or self.placement
            offline = self.workspace_factory.offline(config, self.shared) if is_apart else self.copies
            self.held_out = HeldOut(config, journal, self.store, offline, self.reference, created.start)
        if config.oracle.parts:
            self.oracle = Oracle(config, journal, self.store, self.copies, created.start, created.subfolder)
            self.protection.files |= self.oracle.parts
        self.role_setups = plan.role_setups(
            instructions_of(self.store, self.start.tree, created.subfolder), self.protection.files
        )
        self.rules = (
            self.merging.rules
            if self.merging
            else LandingRules(self.store, self.protection.files, config.allow_markers)
        )
        self.reasons = Reasons(journal, self.store, self.judge)
        gate = self.judge if config.gate == "before" else None
        self.queue = MergeQueue(self.trunk, journal, self.rules, gate, self.untested.hint)
        self.task_tree = TaskTree(journal, plan.total_agents, config.limits.depth, plan.budget)
        self.ledger = Ledger(journal, plan.budget, config.limits.tokens, hold_back=plan.agents > 1)
        self.places = PrioritySemaphore(plan.agents)
        self.pauses = Pauses(journal)
        self.caller = Caller(journal, self.ledger, plan.models, config.limits.outage, self.pauses)
        self.memory = Memory(folder.memory, created.run)
        self.context = MechanismContext(
            config=config,
            journal=journal,
            store=self.store,
            trunk=self.trunk,
            task_tree=self.task_tree,
            judge=self.judge,
            oracle=self.oracle,
            memory=self.memory,
            run=created.run,
            places=plan.agents,
            ceilings=self.ledger.ceilings,
            role_setups=self.role_setups,
            decider=plan.decider,
            worker=plan.worker,
            subfolder=created.subfolder,
            protected=self.protection.files | self.protection.judging,
        )
        self.mechanisms = Mechanisms(self.context)
        self.research = None
        if plan.team.competes and self.judge:
            recorder = ResultRecorder(
                config, self.store, self.judge, self.protection, self.memory, created.start, created.run
            )
            self.research = Research(self.context, self.judge, recorder, self.held_out, self.rules.objection)

    async def open(self, closing: AsyncExitStack) -> None:
        """Start the parts that have processes or files of their own, and have `closing` end them."""
        self._closing = closing
        self._gateway: GatewayState | None = None
        closing.push_async_callback(self.store.close)
        closing.push_async_callback(self.memory.close)
        closing.push_async_callback(self.workspace_factory.close)
        if self.placement:
            closing.push_async_callback(self.placement.fleet.close)
        if self.reference:
            closing.push_async_callback(self.reference.close)
            await self.reference.start()

    def provider(self, agent: str, role: str, ceilings: tuple[Ceiling, ...]) -> Provider:
        from shoal.programs.gateway.provider import GatewayState, ProgramProvider

        if not self._gateway:
            self._gateway = GatewayState(self.caller.dispatch, self.pauses)
            self._closing.push_async_callback(self._gateway.close)
        return ProgramProvider(self._gateway, self.plan.models[role], agent, role, ceilings)

    def objection(self, task: Task, change: Change) -> str:
        """Why landing would refuse `change` before any check is run. Empty if it would not."""
        return self.rules.objection(change) or self.mechanisms.check_static(
            Submission("", task, change, "", change.base)
        )
