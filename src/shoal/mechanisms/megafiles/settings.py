from shoal.config.schema.fields import Count, Strings, Switchable


class MegafilesConfig(Switchable):
    """The `[megafiles]` table."""

    lines: Count = 2000
    conflicts: Count = 5
    exempt: Strings = []
