from shoal.config.schema.fields import Count, Seconds, Switchable


class ClaimsConfig(Switchable):
    """The `[claims]` table."""

    lease: Seconds = 480
    tries: Count = 3
