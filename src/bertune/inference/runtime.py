"""Running an export in ONNX Runtime. This needs neither torch nor transformers, and so starts fast."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np

from bertune.core.sequences import Encoded
from bertune.errors import UserError, first_line, require
from bertune.inference.manifest import NO_PADDING

GRAPH = "model.onnx"
OUTPUT = "scores"  # the head's activations; the graph also gives the `logits` before them


def import_runtime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # telemetry would start at import
    if sys.version_info >= (3, 15) and not find_spec("onnxruntime"):
        raise UserError(
            "ONNX exports need onnxruntime, which bertune does not install on Python 3.15 because it has no build "
            'for it yet. Use Python 3.14, and in bertune\'s folder run: pip install ".[onnx]"'
        )
    return require("onnxruntime", "onnx")


class OnnxEngine:
    """Each core runs whole batches, which is up to a third faster than splitting each batch across the cores."""

    batch_tokens, computes_on_padding = 512, True

    def __init__(self, graph: Path) -> None:
        from bertune.core.cpus import usable_cpus  # its import is slow, and most users of this module need no engine

        runtime, self.graph, self.workers = import_runtime(), graph.absolute(), usable_cpus()
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        slow_fusions = ["SkipLayerNormFusion", "BiasGeluFusion"]  # slower than the separate operators
        try:
            self._session = runtime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], disabled_optimizers=slow_fusions
            )
        except Exception as error:  # the library has no base class for its errors
            raise UserError(f"{graph.parent} is damaged: {first_line(error)}") from error
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._unpadded = NO_PADDING in self._session.get_modelmeta().custom_metadata_map

    def __reduce__(self) -> tuple[type["OnnxEngine"], tuple[Path]]:
        """A session cannot be pickled, so a copy opens the files again."""
        return OnnxEngine, (self.graph,)

    def close(self) -> None:
        """Release the files. Until then, Windows can neither move nor delete them."""
        del self._session

    def uses_half_precision(self, tokens: int) -> bool:
        return False

    def __call__(self, sequences: Sequence[Encoded], half: bool) -> list[np.ndarray]:
        if self._unpadded and len(sequences) > 1:
            return [self([sequence], half)[0] for sequence in sequences]
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        is_token = np.arange(lengths.max()) < lengths[:, None]
        inputs = {"attention_mask": is_token.astype(np.int64)}
        for name, field in {"input_ids": "ids", "token_type_ids": "segments"}.items():
            inputs[name] = np.zeros(is_token.shape, np.int64)
            inputs[name][is_token] = np.concatenate([getattr(sequence, field) for sequence in sequences])
        (outputs,) = self._session.run([OUTPUT], {name: inputs[name] for name in self._inputs})
        return [
            output[None] if sequence.output_tokens is None else output[sequence.output_tokens]
            for sequence, output in zip(sequences, outputs, strict=True)
        ]


def is_export(folder: Path) -> bool:
    return (folder / GRAPH).is_file()
