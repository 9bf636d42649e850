"""What the summary says of replies that a provider refused or spoilt."""

from collections import defaultdict

from shoal.core.text import counted, listed
from shoal.journal.events import Replied
from shoal.journal.reader import JournalReader

_MOST_REASONS = 5


def refusal_caveats(journal: JournalReader) -> list[str]:
    agents: defaultdict[str, list[str]] = defaultdict(list)
    for event in journal.with_field(Replied, "refusal"):
        agents[event.reply.refusal].append(event.agent)
    return [
        f"The provider withheld the reply to {counted(len(names), 'call')} by {listed(dict.fromkeys(names))} "
        f"({reason.rstrip('.')}). Nothing in such a reply is run."
        for reason, names in list(agents.items())[-_MOST_REASONS:]
    ]
