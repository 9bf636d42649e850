"""Which of a run's work goes to a cluster's nodes, and which stays on the coordinator."""

from collections.abc import Sequence

from shoal.cluster.cluster import Cluster
from shoal.cluster.fleet import Fleet
from shoal.cluster.orders import orders_for
from shoal.cluster.remote import RemoteWorkspaces
from shoal.cluster.turns import ClusterTurns
from shoal.core.config import Config
from shoal.core.resources_config import JUDGES
from shoal.journal.events import Noted
from shoal.journal.writer import Journal
from shoal.judge.held_out_files import hidden_paths
from shoal.run.filters import refuse_filters_on_a_cluster
from shoal.run.grounds import Grounds
from shoal.run.plan import Plan
from shoal.trunk.trunk import Trunk


def why_judged_at_home(config: Config) -> str:
    """Empty if the judge's checks can run on nodes."""
    if config.outputs.paths:
        return "outputs.paths are kept from their copies"
    if config.held_out.path and (config.network or config.allow_hosts):
        return "the held-out checks need the packages that they download"
    return ""


def asked_at_home(config: Config) -> Config:
    """With only the resources that the coordinator itself must have."""
    stays = why_judged_at_home(config) or config.held_out.path
    asked = {name: needs for name, needs in config.resources.items() if stays and name in JUDGES}
    return config.model_copy(update={"resources": asked})


class Abroad:
    def __init__(
        self, cluster: Cluster, plan: Plan, grounds: Grounds, shared: Sequence[str], trunk: Trunk, journal: Journal
    ) -> None:
        self._config = config = plan.config
        self._journal = journal
        refuse_filters_on_a_cluster(grounds.store.conversion, trunk.head.tree)
        if why_judged_at_home(config):
            asked = {name: needs for name, needs in config.resources.items() if name not in JUDGES}
            config = config.model_copy(update={"resources": asked})
        hidden = [grounds.home, *hidden_paths(config, grounds.checkout), *grounds.secrets_among(config, shared)]
        programs = {program for role in plan.roles_in_use if (program := plan.models[role].program)}
        orders = orders_for(
            config, grounds.checkout, grounds.subfolder, shared, hidden, grounds.environ, grounds.secrets, programs
        )
        plan.has_rg = False  # A node may lack it.
        self.fleet = Fleet(cluster, orders, grounds.store, lambda: trunk.head.oid, journal)
        assert isinstance(grounds.turns, ClusterTurns)
        self.workspaces = RemoteWorkspaces(self.fleet, grounds.turns)

    async def start(self) -> None:
        config, notes = self._config, []
        if config.is_judged and (cause := why_judged_at_home(config)):
            notes.append(f"The judge's checks stay on this machine, because {cause}.")
        if config.held_out.path:
            notes.append("The held-out checks stay on this machine, and no node is sent their files.")
        if config.builds.folders:
            notes.append("On the cluster's nodes, each workspace builds from nothing.")
        for note in notes:
            self._journal.add(Noted(text=note))
        await self.fleet.start()
