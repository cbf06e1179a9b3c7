"""Uploads an export to the Hugging Face Hub, in one commit. Nothing is published or replaced unasked."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import LocalTokenNotFoundError, RepositoryNotFoundError

from etude.core.errors import EtudeError, describe
from etude.serving.export.folder import VARYING

_OF_ANY_FORMAT = (*VARYING, "adapter_config.json", "adapter_model.safetensors", "config.json", "model.gguf")
"""Left in the repository, these would be loaded in place of the new export, or with it."""
_IN_A_NEW_REPOSITORY = ".gitattributes"


@dataclass(frozen=True)
class Destination:
    """A repository that an export may be uploaded to, and the files that it has now."""

    name: str
    is_private: bool
    is_new: bool
    files: Sequence[str] = ()

    @classmethod
    def find(cls, name: str, *, public: bool, force: bool) -> "Destination":
        """Check the login and the repository, before any time is spent on the export. It changes nothing there."""
        api = huggingface_hub.HfApi()
        with _asking(name):
            user = api.whoami()["name"]
            name = name if "/" in name else f"{user}/{name}"
            try:
                found = api.model_info(name)
            except RepositoryNotFoundError:
                return cls(name, is_private=not public, is_new=True)
        if not (found.private or public):
            raise EtudeError(f"{name} is a public repository. Give --push another name, or publish with --public.")
        if found.private and public:
            raise EtudeError(f"{name} is private, with all its history. Leave out --public, or change that on the Hub.")
        files = [file.rfilename for file in found.siblings or () if file.rfilename != _IN_A_NEW_REPOSITORY]
        if files and not force:
            raise EtudeError(f"{name} already holds {files[0]}. Give --push another name, or replace it with --force.")
        return cls(name, is_private=not public, is_new=False, files=files)

    def upload(self, files: Mapping[str, Path | bytes]) -> str:
        """Upload these files alone, each under its name, and return the repository's address."""
        api = huggingface_hub.HfApi()
        left = set(self.files) - files.keys()
        stale = sorted({name for pattern in _OF_ANY_FORMAT for name in fnmatch.filter(left, pattern)})
        with _asking(self.name):
            if self.is_new:  # this fails if another has made it meanwhile, which might then be public
                api.create_repo(self.name, private=self.is_private)
            operations: list[huggingface_hub.CommitOperation] = [
                *(huggingface_hub.CommitOperationAdd(name, file) for name, file in files.items()),
                *map(huggingface_hub.CommitOperationDelete, stale),
            ]
            api.create_commit(self.name, operations, commit_message="Export from Etude")
        return f"{api.endpoint}/{self.name}"


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except LocalTokenNotFoundError:
        raise EtudeError("A push needs a token that may write. Run `hf auth login`, or set HF_TOKEN.") from None
    except Exception as error:  # the Hub, the network and the check of a name each have errors of their own
        raise EtudeError(f"Cannot push to {name}. {' '.join(describe(error).split()):.400}") from error
