import asyncio
import time

import pytest

from shoal.core.errors import RunError
from shoal.models.pacing.limiter import Limiter, back_off


def fill(limiter):
    return list(iter(limiter.try_admit, None))


def test_places_are_given_in_order_and_survive_cancellation():
    async def main():
        limiter, order = Limiter(concurrency=1), []

        async def use(name, first=False):
            place = await limiter.admit(first=first)
            order.append(name)
            limiter.release(place)

        (held,) = fill(limiter)
        tasks = [asyncio.create_task(use(name, first=name == "back")) for name in ("a", "b", "c", "d", "back")]
        await asyncio.sleep(0)
        tasks[1].cancel()
        limiter.release(held)
        await asyncio.sleep(0)
        tasks[0].cancel()  # It has just been given the place.
        await asyncio.wait(tasks)
        assert order == ["back", "c", "d"] and len(fill(limiter)) == 1

    asyncio.run(main())


def test_a_burst_of_refusals_halves_the_limit_once_and_successes_restore_it():
    async def main():
        limiter = Limiter(concurrency=8)
        started = time.monotonic()
        for place in fill(limiter):
            limiter.throttled(place, 0.05)
            limiter.release(place)
        limiter.release(await limiter.admit())
        assert time.monotonic() - started >= 0.05 and limiter.refused_for > 0
        rounds = []
        for _ in range(8):
            places = fill(limiter)
            rounds.append(len(places))
            for place in places:
                limiter.succeeded()
                limiter.release(place)
        assert rounds == sorted(rounds) and (rounds[0], rounds[-1], limiter.refused_for) == (4, 8, 0)

    asyncio.run(main())


def test_requests_are_spaced_and_an_unused_place_does_not_count():
    async def main():
        slow = Limiter(requests_per_minute=1)
        slow.release(slow.try_admit(), used=False)
        slow.release(slow.try_admit())
        assert (slow.try_admit(), slow.describe()) == (None, "1 a minute")
        quick, started = Limiter(requests_per_minute=1200), time.monotonic()
        await asyncio.gather(*(quick.admit() for _ in range(4)))
        assert time.monotonic() - started >= 0.15

    asyncio.run(main())


def test_a_failure_reaches_those_who_wait_and_those_who_come_later():
    async def main():
        limiter = Limiter(concurrency=1)
        fill(limiter)
        waiter = asyncio.create_task(limiter.admit())
        await asyncio.sleep(0)
        limiter.fail(RunError("No credit."))
        for attempt in (waiter, limiter.admit()):
            with pytest.raises(RunError, match="No credit"):
                await attempt

    asyncio.run(main())


def test_after_a_failure_one_call_starts_and_each_success_makes_room_for_two():
    limiter, rounds = Limiter(concurrency=8), []
    for number, place in enumerate(fill(limiter)):
        limiter.faltered(anew=not number)
        limiter.release(place)
    for _ in range(5):
        rounds.append(len(places := fill(limiter)))
        for place in places:
            limiter.succeeded()
            limiter.release(place)
    assert rounds == [1, 2, 4, 8, 8]


def test_back_off_doubles_up_to_a_bound():
    for failures, middle in ((1, 0.5), (3, 2), (10_000, 30)):
        assert 0.75 * middle <= back_off(failures) <= 1.25 * middle
