from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.sandbox.container.runtime import ContainerImage, ContainerRuntime, bind
from shoal.sandbox.mounts.paths import remove_tree

VENV = ".venv"
_SECONDS_TO_COPY = 1800
# The arguments are the image's working folder and the paths under `hide`. Each answer ends in a NUL.
_SURVEY = r"""root= venv=
for p in /workspace /testbed "$1"; do case $p in /workspace | /testbed) [ -d "$p" ] && root=$p;; esac; done
if [ "$root" ] && [ -f "$root/.venv/pyvenv.cfg" ]; then
  venv=sound; [ -x "$root/.venv/bin/python" ] || venv=closed
  for p in "$root"/.venv/lib/*/site-packages/*.dist-info/direct_url.json; do
    [ -f "$p" ] && said=$(<"$p") && [[ $said =~ \"file://$root/?\" && ! $said =~ \"editable\":\ *true ]] && venv=copied
  done
fi
login=$("$BASH" -lc 'printf "\n%s" "$PATH" >&3' 3>&1 >/dev/null 2>&1)
printf '%s\0' "$root" "$venv" "${login##*$'\n'}"; shift
for p; do if [ -d "$p" ]; then printf 'd\0'; elif [ -e "$p" ]; then printf 'f\0'; else printf '\0'; fi; done"""


@dataclass(frozen=True)
class ImageLayout:
    """What an image holds that a workspace must cover or keep: its copy of the project, and a venv inside that."""

    project: Path | None
    has_venv: bool
    path: str
    """The image's PATH, and then what its profile adds."""
    hidden: dict[Path, bool]
    """The paths under `hide` that it has, and whether each is a folder."""


def survey(engine: ContainerRuntime, options: Sequence[str], image: ContainerImage, config: Config) -> ImageLayout:
    """Start the image once. Raises UsageError if commands could not work in it."""
    said = engine.ask(
        *("run", *options, image.id, "-c", _SURVEY, "bash", image.working_folder, *config.hide),
        problem=f"{engine.name} cannot run bash in the image {config.image}",
        remedy="The image needs bash 4 or later on its PATH. If it has that, check `container_options`.",
    ).split("\0")
    if len(said) != len(config.hide) + 4:
        raise UsageError(f"Bash gave no answer in the image {config.image}.", "Check `container_options`.")
    project, venv, login, *kinds = said[:-1]
    if venv == "closed":
        raise UsageError(
            f"You cannot run {project}/{VENV}/bin/python in the image {config.image}. It may lead into /root.",
            "Use a rootless engine, or an image made from this one with `RUN chmod a+x /root`.",
        )
    if venv == "copied":
        raise UsageError(
            f"{project}/{VENV} in the image {config.image} holds a copy of the project, "
            "which tests would import in place of the agents' work.",
            "Make an image from this one in which the project is installed with `pip install -e`.",
        )
    folders = (folder for folder in f"{image.path}:{login}".split(":") if folder.startswith("/"))
    hidden = {Path(path): kind == "d" for path, kind in zip(config.hide, kinds, strict=True) if kind}
    return ImageLayout(Path(project) if project else None, bool(venv), ":".join(dict.fromkeys(folders)), hidden)


def copy_venv(
    engine: ContainerRuntime, options: Sequence[str], image: ContainerImage, venv: Path, folder: Path
) -> Path:
    """Copy the image's venv out, once for a run: an engine cannot show it through a mount that covers it."""
    copy, draft = folder / image.id.rpartition(":")[2], folder / "draft"
    if not copy.exists():
        remove_tree(folder)
        draft.mkdir(parents=True)
        engine.ask(
            *("run", *options, bind(draft, "/shoal/copy", writable=True), image.id),
            *("-c", 'cp -RP "$1/." /shoal/copy', "bash", str(venv)),
            problem=f"{engine.name} cannot copy {venv} out of the image",
            remedy="The image needs `cp`, and Shoal's own folder needs the room.",
            timeout=_SECONDS_TO_COPY,
        )
        draft.rename(copy)
    return copy
