"""The count of messages behind `most_letters`."""

import asyncio

from shoal.core.work import USER, Handoff, Letter, TaskSpec
from shoal.journal.writer import Journal
from shoal.tasks.tree import TaskTree


def test_agents_messages_are_counted_for_each_task_and_the_count_outlasts_a_resume(tmp_path):
    async def main():
        journal = Journal(tmp_path / "journal")
        tree = TaskTree(journal, 10, 3)
        tree.open_task("first", TaskSpec("worker", "Go.", "w"))
        tree.mail.send("0", "w", Letter("other", "For the first task."))
        tree.close_task(Handoff("first", "w", "Done."))
        tree.open_task("second", TaskSpec("worker", "Go on.", "w"))
        for key, letter in enumerate(
            [Letter("other", "a"), Letter(USER, "b"), Letter("sub", "c", True), Letter("x", "d")]
        ):
            tree.mail.send(f"later/{key}", "w", letter)
        await journal.flush()
        assert tree.mail.from_agents["w"] == TaskTree(journal, 10, 3).mail.from_agents["w"] == 2
        await journal.close()

    asyncio.run(main())
