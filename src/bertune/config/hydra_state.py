"""Using Hydra, which keeps its state in globals, without disturbing the program around it."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf.basecontainer import BaseContainer

_STATE_OF_AN_APP = (GlobalHydra, JobRuntime, VersionBase)


@contextmanager
def own_hydra() -> Iterator[None]:
    """Run the block with a fresh Hydra, then restore the caller's app, version, resolvers and stored configs.

    `Singleton.get_state` would hand back copies, and the caller's references to the originals would go stale.
    """
    Plugins.instance()  # plugins register their configs once only, so that must not happen inside the block
    store = ConfigStore.instance()
    instances, resolvers, configs = Singleton._instances, BaseContainer._resolvers, store.repo
    Singleton._instances = {kind: instance for kind, instance in instances.items() if kind not in _STATE_OF_AN_APP}
    BaseContainer._resolvers = dict(resolvers)
    # Hydra would take a caller's schema named `config` for that of our config.yaml.
    store.repo = {name: node for name, node in configs.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers, store.repo = instances, resolvers, configs


@contextmanager
def command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Have a `hydra.main` function read `arguments`, and raise its errors instead of printing them."""
    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    check_help = getattr(argparse.ArgumentParser, "_check_help", None)
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0], *arguments], "1"
    # Python 3.14 checks each option's help text, and rejects the lazy object that Hydra 1.3 gives for one.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        sys.argv, argparse.ArgumentParser._check_help = argv, check_help  # type: ignore[attr-defined]
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_error
