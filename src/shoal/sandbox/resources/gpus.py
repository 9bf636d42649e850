"""Finding NVIDIA GPUs, and what a sandbox must show for one to work.

A GPU has three names. Its index is its place in a list, and CUDA and nvidia-smi may sort that list differently. Its
minor number names its device file, and need not be its index. Only its UUID means the same everywhere.
"""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.sandbox.process.launch import captured

DEVICES = Path("/dev")
VISIBLE = "CUDA_VISIBLE_DEVICES"
# CUDA does not start unless it can read the state of the driver's modules, and the PCI bus.
DRIVER_FOLDERS = tuple(Path("/sys", name) for name in ("module", "bus", "class", "dev", "devices"))
_MEMORY_DEVICE, _WSL_DEVICE = "nvidia-uvm", "dxg"
_COMMON_DEVICES = ("nvidiactl", _MEMORY_DEVICE, "nvidia-uvm-tools")
_SECONDS_TO_ANSWER = 60


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU."""

    uuid: str
    name: str
    device: Path
    is_split: bool = False
    """It is split into MIG instances, which CUDA does not reach by the GPU's own UUID."""


def find_gpus(environ: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that the user's own CUDA programs would see."""
    if not (program := shutil.which("nvidia-smi", path=environ.get("PATH"))):
        return []
    gpus = [_gpu(element) for element in _report(program, environ).findall("gpu")]
    chosen = _chosen(gpus, environ) if VISIBLE in environ else gpus
    return [gpu for gpu in chosen if not gpu.is_split and gpu.device.exists()]


def why_no_more(environ: Mapping[str, str]) -> str:
    if not shutil.which("nvidia-smi", path=environ.get("PATH")):
        return "nvidia-smi is not on PATH, and Shoal knows only NVIDIA's GPUs."
    if VISIBLE in environ:
        return f"{VISIBLE} is {environ[VISIBLE]!r}, and Shoal uses only the whole GPUs that it names."
    return f"A GPU counts if nvidia-smi lists it, it has a file in {DEVICES}, and it is not in MIG mode."


def device_files(gpus: Sequence[Gpu]) -> list[Path]:
    common = [DEVICES / name for name in _COMMON_DEVICES if gpus and (DEVICES / name).exists()]
    return list(dict.fromkeys([*common, *(gpu.device for gpu in gpus)]))


def require_loaded_driver(gpus: Sequence[Gpu]) -> None:
    """Raise unless CUDA's memory device exists. It is made at the first use, with privileges that no sandbox has."""
    if any(gpu.device.name != _WSL_DEVICE for gpu in gpus) and not (DEVICES / _MEMORY_DEVICE).exists():
        raise UsageError(
            f"CUDA needs {DEVICES / _MEMORY_DEVICE}, which is missing and cannot be made from a sandbox.",
            "Run `nvidia-modprobe -u -c 0`, or any CUDA program, once.",
        )


def _report(program: str, environ: Mapping[str, str]) -> ElementTree.Element:
    remedy = "Repair the driver until `nvidia-smi -q -x` works, or take `gpus` out of [resources]."
    try:
        done = captured([program, "-q", "-x"], environ, _SECONDS_TO_ANSWER)
        if done.returncode:
            said = one_line((done.stdout + done.stderr).decode(errors="replace"), 300)
            raise UsageError(f"nvidia-smi exits with {done.returncode}: {said}", remedy)
        return ElementTree.fromstring(done.stdout)
    except (OSError, subprocess.SubprocessError, ElementTree.ParseError) as error:
        raise UsageError(f"nvidia-smi gives no list of GPUs: {error}.", remedy) from error


def _gpu(element: ElementTree.Element) -> Gpu:
    uuid, name, minor, mig = (
        element.findtext(field, "").strip()
        for field in ("uuid", "product_name", "minor_number", "mig_mode/current_mig")
    )
    return Gpu(uuid, name, DEVICES / (f"nvidia{minor}" if minor.isdecimal() else _WSL_DEVICE), mig == "Enabled")


def _chosen(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """The GPUs chosen, as CUDA reads the variable: indexes or starts of UUIDs, up to the first that names none."""
    chosen, is_by_index = [], False
    for word in (word.strip().lower() for word in environ[VISIBLE].split(",")):
        if word.isdecimal():
            found, is_by_index = gpus[int(word) : int(word) + 1], True
        else:
            found = [gpu for gpu in gpus if word.startswith("gpu-") and gpu.uuid.lower().startswith(word)]
        if len(found) != 1:
            break
        if found[0] not in chosen:
            chosen.append(found[0])
    is_in_doubt = len({gpu.name for gpu in gpus}) > 1 and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    if is_by_index and is_in_doubt and 0 < len(chosen) < len(gpus):
        raise UsageError(
            f"{VISIBLE} has indexes, and CUDA may number this machine's unlike GPUs differently from nvidia-smi.",
            "Give UUIDs, as `nvidia-smi -L` shows them, or set CUDA_DEVICE_ORDER=PCI_BUS_ID.",
        )
    return chosen
