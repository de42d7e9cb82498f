"""What bertune needs to know about a repository on the Hugging Face Hub."""

from pathlib import Path
from typing import Literal

from huggingface_hub import constants


def loaded_commit(name: str, kind: Literal["model", "dataset"], revision: str | None) -> str | None:
    """The commit that `revision` stood for when `name` was last loaded. It reads the Hub's cache, not the network."""
    if Path(name).exists():
        return None
    ref = Path(constants.HF_HUB_CACHE, "--".join([f"{kind}s", *name.split("/")]), "refs", revision or "main")
    return ref.read_text().strip() if ref.is_file() else revision


def is_gated(error: Exception) -> bool:
    """Whether a download failed for lack of permission. Only the message tells that from a missing repository."""
    return any(phrase in str(error) for phrase in ("a gated dataset", "a gated repo"))


def gated_advice(name: str) -> str:
    return f"{name} is gated. Ask for access on its page on the Hugging Face Hub, and log in with `hf auth login`."
