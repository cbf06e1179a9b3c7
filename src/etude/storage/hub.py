"""An adapter or an export on the Hugging Face Hub, as a folder. So it brings what that folder would on disk."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from etude.core.errors import EtudeError, describe

HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)

_MARKS = ("adapter_config.json", "etude.json")
"""A repository with neither of these holds a plain model, which `transformers` loads by its name."""
_OF_ETUDE = ("run.json", "etude.json")
_FILES = (*_MARKS, "adapter_model.safetensors", "sides.json")


def model_folder(name: str | os.PathLike[str], *, download: bool = True) -> Path:
    """The folder in the Hub's cache, if `name` is that of an adapter or an export there. Any other name is a path.

    The folder has an adapter's weights, and not those of a merged model. Without `download`, the Hub is not asked,
    which is for a name that may be an endpoint's.
    """
    name = os.fspath(name)
    if not HUB_NAME.fullmatch(name) or Path(name).exists() or is_beside_runs(name):
        return Path(name)
    return (_downloaded(name) if download else _cached(name)) or Path(name)


def is_beside_runs(name: str) -> bool:
    """Whether `OWNER/NAME` leads into a folder of runs or exports. It is then a path, even if it is mistyped.

    Any other folder `OWNER` proves nothing, since people keep copies of the Hub's models under their makers' names.
    """
    if not HUB_NAME.fullmatch(name):
        return False
    owner = name.partition("/")[0]
    return owner in ("runs", "exports") or any(any(Path(owner).glob(f"*/{mark}")) for mark in _OF_ETUDE)


@cache
def _downloaded(name: str) -> Path | None:
    """The Hub is asked once, so a process keeps to one revision."""
    import huggingface_hub

    try:
        if not any(huggingface_hub.file_exists(name, mark) for mark in _MARKS):
            return None
    except Exception:  # it is offline or fails, and the client's errors for that have no common base
        return _cached(name)
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:
        raise EtudeError(f"Cannot download {name!r} from the Hub. {describe(error).splitlines()[0]}") from error


def _cached(name: str) -> Path | None:
    import huggingface_hub

    with suppress(ValueError):  # the Hub allows fewer names than a path does
        files = (huggingface_hub.try_to_load_from_cache(name, mark) for mark in _MARKS)
        return next((Path(file).parent for file in files if isinstance(file, str)), None)
    return None
