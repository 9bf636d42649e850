"""The parts of one run, wired together from its folder and its plan."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from shoal.agents.place import Places
from shoal.cluster.cluster import Cluster
from shoal.cluster.turns import ClusterTurns
from shoal.coherence.commons import Commons
from shoal.coherence.mechanism import Submission
from shoal.coherence.mechanisms import Mechanisms
from shoal.coherence.omissions import Omissions
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspaces
from shoal.core.work import Change, Task
from shoal.discovery.notebook import Notebook
from shoal.discovery.research import Research
from shoal.gitstore.conventions import fix_conventions
from shoal.gitstore.store import Store
from shoal.journal.events import RunCreated
from shoal.journal.pauses import Pauses
from shoal.journal.writer import Journal
from shoal.judge.held_out import HeldOut
from shoal.judge.judge import Judge
from shoal.judge.oracle import Oracle
from shoal.judge.outputs import Outputs
from shoal.judge.protection import Protection
from shoal.memory.memory import Memory
from shoal.models.caller import Caller
from shoal.models.ledger import Ledger
from shoal.run.abroad import Abroad, asked_at_home, why_judged_at_home
from shoal.run.carried import carry_omitted
from shoal.run.grounds import Grounds
from shoal.run.home import RunFolder
from shoal.run.incoming import Merging
from shoal.run.instructions import instructions_of
from shoal.run.plan import Plan
from shoal.run.preparation import Preparation
from shoal.run.queue import MergeQueue
from shoal.run.reasons import Reasons
from shoal.run.rules import LandingRules
from shoal.run.sharing import shared_paths
from shoal.run.untested import UntestedChanges
from shoal.tasks.board import Board
from shoal.trunk.trunk import Trunk
from shoal.workspace.reference import Reference
from shoal.workspace.turns import Turns


class Engine:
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
            ClusterTurns.of_run(asked_at_home(config), environ, journal)
            if cluster
            else Turns.of_run(config, environ, journal, plan.program)
        )
        self.grounds = Grounds(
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
        self.abroad = Abroad(cluster, plan, self.grounds, self.shared, self.trunk, journal) if cluster else None
        judges_abroad = None if why_judged_at_home(config) else self.abroad
        self.copies: Workspaces = (
            judges_abroad.workspaces if judges_abroad else self.grounds.workspaces(config, self.shared)
        )
        """The judge's."""
        self.workspaces = self.abroad.workspaces if self.abroad else self.copies
        self.omissions = Omissions(config, created.subfolder, self.start.tree)
        self.merging = Merging(config, self.store, self.trunk, created, created.incoming) if created.incoming else None
        if created.continues and not self.merging:
            carry_omitted(self.store, self.trunk, self.omissions)
        self.judge, cases = None, self.grounds.cases(config, self.start.tree)
        self.outputs = Outputs(config, journal, self.store, folder.path, self.omissions.as_delivered)
        if config.is_judged:
            self.judge = Judge(
                config,
                journal,
                self.store,
                self.copies,
                self.protection,
                created.start,
                self.omissions.as_delivered,
                cases,
                self.outputs,
            )
            if judges_abroad:
                fleet, judge = judges_abroad.fleet, self.judge
                fleet.listeners.append(lambda: judge.allow_at_once(fleet.benches))
        self.held_out = self.oracle = None
        if config.held_out.path:
            is_apart = config.downloads or self.abroad
            offline = self.grounds.offline(config, self.shared) if is_apart else self.copies
            self.held_out = HeldOut(config, journal, self.store, offline, self.reference, created.start)
        if config.oracle.parts:
            self.oracle = Oracle(config, journal, self.store, self.copies, created.start, created.subfolder)
            self.protection.files |= self.oracle.parts
        self.kits = plan.kits(instructions_of(self.store, self.start.tree, created.subfolder), self.protection.files)
        self.rules = (
            self.merging.rules
            if self.merging
            else LandingRules(self.store, self.protection.files, config.allow_markers)
        )
        self.reasons = Reasons(journal, self.store, self.judge)
        gate = self.judge if config.gate == "before" else None
        self.queue = MergeQueue(self.trunk, journal, self.rules, gate, self.untested.hint)
        self.board = Board(journal, plan.total_agents, config.limits.depth, plan.budget)
        self.ledger = Ledger(journal, plan.budget, config.limits.tokens, hold_back=plan.agents > 1)
        self.places = Places(plan.agents)
        self.pauses = Pauses(journal)
        self.caller = Caller(journal, self.ledger, plan.models, config.limits.outage, self.pauses)
        self.memory = Memory(folder.memory, created.run)
        self.commons = Commons(
            config=config,
            journal=journal,
            store=self.store,
            trunk=self.trunk,
            board=self.board,
            judge=self.judge,
            oracle=self.oracle,
            memory=self.memory,
            run=created.run,
            places=plan.agents,
            ceilings=self.ledger.ceilings,
            kits=self.kits,
            decider=plan.decider,
            worker=plan.worker,
            subfolder=created.subfolder,
            protected=self.protection.files | self.protection.judging,
        )
        self.mechanisms = Mechanisms(self.commons)
        self.research = None
        if plan.team.competes and self.judge:
            notebook = Notebook(
                config, self.store, self.judge, self.protection, self.memory, created.start, created.run
            )
            self.research = Research(self.commons, self.judge, notebook, self.held_out, self.rules.objection)

    async def open(self, closing: AsyncExitStack) -> None:
        """Start the parts that have processes or files of their own, and have `closing` end them."""
        closing.push_async_callback(self.store.close)
        closing.push_async_callback(self.memory.close)
        closing.push_async_callback(self.grounds.close)
        if self.abroad:
            closing.push_async_callback(self.abroad.fleet.close)
        if self.reference:
            closing.push_async_callback(self.reference.close)
            await self.reference.start()

    def objection(self, task: Task, change: Change) -> str:
        """Why landing would refuse `change` before any check is run. Empty if it would not."""
        return self.rules.objection(change) or self.mechanisms.objection(Submission("", task, change, "", change.base))
