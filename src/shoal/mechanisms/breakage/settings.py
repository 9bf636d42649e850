from shoal.config.schema.fields import Count, Switchable


class BreakageConfig(Switchable):
    """The `[breakage]` table."""

    files: Count = 5
    lines: Count = 200
    per_task: Count = 2
