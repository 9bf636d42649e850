from shoal.config.schema.fields import Count, Folder, Switchable


class DecisionsConfig(Switchable):
    """The `[decisions]` table."""

    folder: Folder = "docs/decisions"
    deliver: bool = True
    undos: Count = 2
