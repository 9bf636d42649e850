"""Putting on record what a program reports during one launch."""

import asyncio
import re
from collections.abc import Callable

from shoal.agents.role_setup import RoleSetup
from shoal.agents.tools.base import Call
from shoal.core.conversation import ToolCall
from shoal.core.errors import AgentError
from shoal.core.text import excerpt, one_line
from shoal.journal import events as e
from shoal.programs.agent.metering import Meter
from shoal.programs.agent.state import ProgramState
from shoal.programs.drivers import output_events
from shoal.programs.drivers.base import SERVER

_CONVERSATION = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)
_SIGNS_A_STEP = 50


class NoRoomError(Exception):
    """Under a login, a cap or the subscription has been used up. The program is launched again once there is room."""


class ForgottenError(Exception):
    """Asked to go on with a conversation, it began another, which lacks the brief."""


def out_of_steps(role_setup: RoleSetup) -> AgentError:
    return AgentError(f"it reached the limit of {role_setup.limits.steps} steps without finishing")


class Listener:
    def __init__(
        self,
        role_setup: RoleSetup,
        call: Call,
        standing: ProgramState,
        record: Callable[[e.Event], None],
        meter: Meter | None,
    ) -> None:
        self._role_setup, self._call, self._standing, self._record, self._meter = (
            role_setup,
            call,
            standing,
            record,
            meter,
        )
        self._agent = call.task.agent
        self._own_calls: set[str] = set()
        self._signs = 0
        self._has_begun = False
        self.has_worked = False
        """Its model has said or called something."""
        self.failure: output_events.Failed | None = None
        self.no_room = asyncio.Event()

    async def note(self, sign: output_events.Sign) -> None:
        agent, most = self._agent, self._role_setup.limits.output
        self._signs += 1
        if self._signs > _SIGNS_A_STEP * self._role_setup.limits.steps:
            raise out_of_steps(self._role_setup)
        match sign:
            case output_events.Began(conversation) if not self._has_begun and _CONVERSATION.fullmatch(
                str(conversation)
            ):
                self._has_begun = True
                if not self._standing.conversation:
                    self._record(e.ProgramBegan(agent=agent, conversation=str(conversation)))
                elif str(conversation) != self._standing.conversation:
                    raise ForgottenError
            case output_events.Said(text) if str(text).strip():
                self._worked()
                self._record(e.ProgramSaid(agent=agent, text=excerpt(str(text), 4 * most)))
            case output_events.Called(number, name, arguments):
                self._worked()
                if not self._is_teams(str(name).lower()):  # Shoal has its own record of those.
                    self._own_calls.add(str(number))
                    call = ToolCall(one_line(str(number)), one_line(str(name)), excerpt(str(arguments), 20 * most))
                    self._record(e.ProgramCalled(agent=agent, call=call))
                if self._meter and self._standing.task.steps > self._role_setup.limits.steps:
                    raise out_of_steps(self._role_setup)
            case output_events.Returned(number, text, failed) if str(number) in self._own_calls:
                self._own_calls.remove(str(number))
                if self._meter:
                    self._meter.is_behind = True  # The result goes to the model next.
                await self._call.working_copy.save()
                shown, call_id = excerpt(str(text), most), one_line(str(number))
                self._record(e.ProgramAnswered(agent=agent, call_id=call_id, text=shown, failed=bool(failed)))
            case output_events.Used() if self._meter and not await self._meter.charge(sign):
                self.no_room.set()
            case output_events.Failed() if not (self.failure and self.failure.is_spent):
                self.failure = sign
        if self.no_room.is_set() and isinstance(sign, output_events.Called | output_events.Returned):
            raise NoRoomError

    def _worked(self) -> None:
        self.has_worked, self.failure = True, None
        if self._meter:
            self._meter.is_behind = True

    def _is_teams(self, name: str) -> bool:
        """Each program joins the server's name to the tool's in its own way."""
        return SERVER in name and any(schema.name in name for schema in self._role_setup.schemas)
