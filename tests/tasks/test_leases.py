import asyncio
import random

import pytest

from shoal.core.conversation import Reply
from shoal.journal import events as e
from shoal.journal.writer import Journal
from shoal.mechanisms.claims.leases import Leases

SECONDS = 10


@pytest.mark.parametrize("seed", range(10))
def test_leases_agree_with_a_plain_model_through_restarts(tmp_path, seed):
    async def scenario():
        chance, now, journal = random.Random(seed), [0], Journal(tmp_path / "journal.db")
        leases = Leases(journal, SECONDS, lambda: now[0])
        holders, silent_since, lapses = {}, {}, 0
        for step in range(400):
            agent, move = (
                f"peer-{chance.randrange(5)}",
                chance.choice("ccaarwettttR" if step % 7 == 0 else "ccaarwetttt"),
            )
            if move == "c":
                things = tuple(chance.sample("uvwxyz", chance.randint(1, 2)))
                lease = e.Claimed(key=str(step), agent=agent, task=agent, name="", things=things)
                is_free = holders.keys().isdisjoint(things)
                assert leases.grant(lease) == leases.grant(lease) == is_free
                if is_free:
                    holders |= dict.fromkeys(things, agent)
                    silent_since.pop(agent, None)
            elif move == "a":  # It asks its model, or asks again after a failure.
                journal.add(e.Waiting(agent=agent, on="retry"))
                journal.add(e.Reserved(agent=agent, number=step, role="", model="", usd=0, tokens=0))
                silent_since.setdefault(agent, now[0])
            elif move in "rw":
                journal.add(
                    e.Replied(agent=agent, reply=Reply()) if move == "r" else e.Waiting(agent=agent, on="budget")
                )
                silent_since.pop(agent, None)
            elif move == "e":
                for lease in leases.held_by(agent):
                    leases.end(lease, "done")
                holders = {thing: holder for thing, holder in holders.items() if holder != agent}
            elif move == "t":
                now[0] += chance.randint(1, 4)
                lapses += len(leases.expire())
                holders = {t: a for t, a in holders.items() if now[0] < silent_since.get(a, now[0]) + SECONDS}
            else:
                await journal.close()
                journal, silent_since = Journal(tmp_path / "journal.db"), {}
                leases = Leases(journal, SECONDS, lambda: now[0])
            assert {thing: lease.agent for thing, lease in leases.holders.items()} == holders
        await journal.close()
        assert lapses

    asyncio.run(scenario())
