"""Converting a model to ONNX."""

import copy
import io
from contextlib import redirect_stderr
from pathlib import Path

import torch
from torch import Tensor, nn

from bertune.core.quiet import quiet_exporter
from bertune.data.cleaning import add_cleaning
from bertune.data.encoding import TextEncoder
from bertune.errors import UserError, first_line, require
from bertune.inference.manifest import MANIFEST, NO_PADDING, TOKENIZER, Manifest
from bertune.inference.runtime import GRAPH, OUTPUT
from bertune.nn.encoders.stock import READS_PADDING, takes_segments
from bertune.nn.kernels.int8 import quantise
from bertune.nn.network import Network

FILES = (GRAPH, f"{GRAPH}.data", TOKENIZER, MANIFEST)
UNTRACEABLE = {"funnel", "longformer"}  # their code in transformers branches on the length of the input


class _Graph(nn.Module):
    def __init__(self, network: Network, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        logits = self.network.padded(dict(zip(self.names, inputs, strict=True)))
        return logits, self.network.head.activate(logits).clone()  # ONNX needs a distinct output, even if equal


def export_obstacle(network: Network) -> str | None:
    """Why the network cannot be exported, where that is known without trying."""
    if (kind := network.model.config.model_type) in UNTRACEABLE:
        return f"A {kind} cannot be exported to ONNX: torch cannot trace it for texts of any length."
    return None


def write_export(folder: Path, network: Network, encoder: TextEncoder, manifest: Manifest, int8: bool) -> None:
    """With `int8`, the network is quantised in place and can no longer run in torch."""
    if obstacle := export_obstacle(network):
        raise UserError(obstacle)
    require("onnxscript", "onnx")
    if int8:
        quantise(network.model.base_model)
    names = ["input_ids", "attention_mask"]
    if takes_segments(network.model.config):
        names.append("token_type_ids")
    examples = [torch.ones(2, 5, dtype=torch.int64) for _ in names]
    try:
        with quiet_exporter(), redirect_stderr(io.StringIO()):  # a failed trace prints its whole graph
            program = torch.onnx.export(
                _Graph(network.cpu(), names).eval(),
                (examples,),
                input_names=names,
                output_names=["logits", OUTPUT],
                dynamic_shapes=([{0: "batch", 1: "tokens"}] * len(names),),
                opset_version=network.encoder.ONNX_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise UserError(f"torch cannot convert this {network.model.config.model_type} to ONNX: {reason}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with local paths in them
    if network.model.config.model_type in READS_PADDING:
        program.model.metadata_props[NO_PADDING] = "true"
    folder.mkdir()
    program.save(folder / GRAPH, external_data=True)  # which the runtime maps, and so loads faster
    tokenizer = copy.deepcopy(encoder.backend)
    if manifest.text.clean:
        add_cleaning(tokenizer, typed_specials=manifest.fitted_task.TYPED_SPECIALS)
    tokenizer.save(str(folder / TOKENIZER))
    manifest.write(folder)
