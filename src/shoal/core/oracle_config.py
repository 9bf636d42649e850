"""The settings of oracle bisection. docs/oracle.md describes each key."""

from shoal.core.fields import Section, Strings


class OracleConfig(Section):
    parts: Strings = []
