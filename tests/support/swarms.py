"""Pieces for scripted runs of large teams."""

from shoal.agents.context.briefing import split_background
from tests.support.project import FINISH, bash, delegate, steps, together
from tests.support.server import call, say

# Each file in cases/ is a test that passes if it exits with 0. This is far quicker to start than pytest.
_RUNNER = """\
failed=0
{ echo '<testsuite>'
  for case in cases/*; do
    printf '<testcase classname="cases" name="%s">' "${case#cases/}"
    (. "./$case") >/dev/null 2>&1 || { printf '<failure message="it fails"/>'; failed=1; }
    echo '</testcase>'
  done
  echo '</testsuite>'; } > "$1"
exit $failed
"""
CASES = {"command": "sh check.sh {junit}"}
WAIT = call("wait_for_updates")
NO_FINDINGS = say("NONE")
OFF = {"enabled": False}
KEEP_BOTH = steps(bash("git grep -lI '^<<<<<<< ' | xargs -r sed -i '/^[<=>]\\{7\\}/d'"))


def suite(**cases):
    return {"check.sh": _RUNNER} | {f"cases/{name}": f"{script}\n" for name, script in cases.items()}


def tree(project, **settings):
    """A run of the tree team. Reviews are off unless asked for, since they sample by chance."""
    return project.run(**{"team": "tree", "review": OFF} | settings)


def in_turn(*tasks, **more):
    """A planner's reply that gives out `tasks`, each to start when the one before has finished."""
    names = [task.split()[0] for task in tasks]
    return together(delegate(task, agent=names[n], after=names[:n][-1:], **more) for n, task in enumerate(tasks))


def at_once(*tasks, **more):
    return together(delegate(task, agent=task.split()[0], **more) for task in tasks)


def each(**scripts):
    """The script named by the first word of the agent's task. An agent with none finishes at once."""
    return lambda turn: scripts.get(turn.first.split()[0], lambda turn: FINISH)(turn)


def after(event, answer):
    """A step that is held back until `event` is set."""

    def step(turn):
        assert event.wait(60)
        return answer

    return step


def setting(event, answer):
    return lambda turn: event.set() or answer


def heard(run, model, start=""):
    """All that the agents whose task starts so were told, less the background that all share."""
    turns = [turn for turn in run.server.turns if turn.model == model and turn.first.startswith(start)]
    told = (message.text for turn in turns for message in turn.messages if message.role != "assistant")
    return "\n".join(dict.fromkeys(split_background(text)[1] for text in told))
