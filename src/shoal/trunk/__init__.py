"""The code: ordinary git history, merged by path in memory."""
