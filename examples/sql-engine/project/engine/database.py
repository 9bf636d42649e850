class Database:
    def execute(self, sql):
        """The rows that `sql` gives, each a list of int, float, str or None. Raises if `sql` fails."""
        raise NotImplementedError("no SQL is understood yet")
