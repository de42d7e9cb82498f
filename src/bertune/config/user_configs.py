"""A user's own config folders, as given by `--config-dir` or `hydra.searchpath`."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import yaml
from hydra.conf import ConfigSourceInfo, HydraConf
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode

from bertune.config.presets import CONF
from bertune.config.quoting import as_string
from bertune.errors import UserError

PRIMARY = "config"  # conf/config.yaml


@dataclass
class ConfigFile:
    path: Traversable
    package: str  # the key that Hydra puts its values under; empty for the top level
    is_users: bool

    def sets(self, key: str) -> bool:
        node = yaml.safe_load(self.path.read_bytes())
        for name in key.removeprefix(f"{self.package}.").split("."):
            node = node.get(name) if isinstance(node, dict) else None
        return node is not None


def location_arguments(state: HydraConf) -> list[str]:
    """The arguments that find the same configs again, from any working directory."""
    sources = [source for source in _user_sources(state) if "command-line" in source.provider]
    options = []
    if state.job.config_name != PRIMARY:  # Hydra does not look for a primary config along hydra.searchpath
        options = [f"--config-dir={source.path}" for source in sources if source.provider == "command-line"]
        options.append(f"--config-name={state.job.config_name}")
        sources = [source for source in sources if source.provider != "command-line"]
    urls = [f"file://{_folder(source)}" if source.schema == "file" else f"pkg://{source.path}" for source in sources]
    return [*options, f"hydra.searchpath=[{','.join(map(as_string, urls))}]"] if urls else options


def composed_files(state: HydraConf) -> Iterator[ConfigFile]:
    """The YAML files that were merged, in order, if the user has a config folder."""
    if not (folders := [_folder(source) for source in _user_sources(state)]):
        return
    loader, overrides = GlobalHydra.instance().config_loader(), [*state.overrides.hydra, *state.overrides.task]
    for entry in loader.compute_defaults_list(state.job.config_name, overrides, RunMode.RUN).defaults:
        name = str(entry.config_path).removesuffix(".yaml") + ".yaml"
        theirs = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if (ours := CONF / name).is_file():
            if theirs and entry.config_path != PRIMARY and theirs.read_bytes() != ours.read_bytes():
                raise UserError(f"{theirs} would be ignored, because bertune has a {name} of its own. Rename yours.")
            yield ConfigFile(ours, entry.package or "", is_users=False)
        elif theirs:
            yield ConfigFile(theirs, entry.package or "", is_users=True)


def _user_sources(state: HydraConf) -> list[ConfigSourceInfo]:
    providers = ("command-line", "hydra.searchpath")
    return [source for source in state.runtime.config_sources if source.provider.startswith(providers)]


def _folder(source: ConfigSourceInfo) -> Traversable:
    return Path(source.path).absolute() if source.schema == "file" else resources.files(source.path.replace("/", "."))
