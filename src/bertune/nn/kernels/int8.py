"""Linear layers in 8-bit integers, for an ONNX graph. They can be traced, but not run in torch."""

import torch
from torch import Tensor, nn

INT8_MAX, ZERO_POINT = 127, 128


class Int8Linear(nn.Module):
    """Weights have a scale for each output, and inputs a scale for each token.

    A few of BERT's tokens, such as [SEP], have activations far above the others'. With the usual one scale for
    a whole tensor the rest lose their precision, and a text's answer depends on its batch.
    """

    weight: Tensor
    scales: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().T
        # Without VNNI, x86 adds two neighbouring products in 16 bits. They fit if the weights' sum is in range too.
        largest = torch.cat([weight, weight[:-1] + weight[1:]]).abs().amax(0)
        self.register_buffer("scales", largest.clamp(min=1e-12) / INT8_MAX)
        self.register_buffer("weight", (weight / self.scales).round().to(torch.int8).contiguous())
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        op, rows = torch.onnx.ops.symbolic, x.flatten(0, -2)
        row_scales = torch.maximum(rows.amax(1), -rows.amin(1)).clamp(min=1e-12) / INT8_MAX
        zero_points = torch.full_like(row_scales, ZERO_POINT, dtype=torch.uint8)
        integers = op(
            "QuantizeLinear", (rows, row_scales, zero_points), {"axis": 0}, dtype=torch.uint8, shape=rows.shape
        )
        inputs = integers, self.weight, torch.tensor(1.0), self.scales, torch.tensor(ZERO_POINT, dtype=torch.uint8)
        shape = rows.shape[0], len(self.scales)
        products = op("com.microsoft::MatMulIntegerToFloat", inputs, dtype=torch.float32, shape=shape, version=1)
        outputs = (products * row_scales[:, None]).view(*x.shape[:-1], len(self.scales))
        return outputs if self.bias is None else outputs + self.bias


def quantise(module: nn.Module) -> None:
    """Replace every linear map in the encoder's layers. What comes after those is small, and stays in fp32."""
    for name, linear in list(module.named_modules()):
        if isinstance(linear, nn.Linear) and any(part.isdigit() for part in name.split(".")):
            module.set_submodule(name, Int8Linear(linear))
