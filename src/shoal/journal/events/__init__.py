"""Everything that can happen in a run.

These classes are the stored format. A field may be added with a default; anything else needs a new
`FORMAT_VERSION`, a migration and a fixture.
"""

# ruff: noqa: F403, F405

from functools import reduce
from operator import or_

from shoal.journal.events.base import *
from shoal.journal.events.mechanisms import *
from shoal.journal.events.programs import *
from shoal.journal.events.run import *
from shoal.journal.events.tasks import *
from shoal.journal.events.transcript import *
from shoal.journal.events.trunk import *

FORMAT_VERSION = 1

AnyEvent = reduce(or_, Event.__subclasses__())
"""The union of the classes in these modules, by which a stored event is decoded."""
