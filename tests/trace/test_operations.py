import pytest

from autograd_magic.trace.operations import is_layer

LAYERS = [
    *["Addmm", "Mm", "Bmm", "Baddbmm", "Linear", "Convolution", "Embedding", "EmbeddingBag"],
    *["MkldnnRnnLayer", "CudnnRnn", "MiopenRnn", "LstmMps", "MpsConvolution", "ConvolutionOverrideable"],
    *["ScaledDotProductFlashAttentionForCpu", "ScaledDotProductEfficientAttention"],
]
OTHERS = [
    *["Mul", "Tanh", "Lerp", "View", "NllLoss", "BinaryCrossEntropy", "MseLoss"],
    *["NativeLayerNorm", "NativeBatchNorm", "CudnnBatchNorm", "MiopenBatchNorm", "SomeCustomFunction"],
]


@pytest.mark.parametrize("name", LAYERS + OTHERS)
def test_layers_of_every_device_are_told_by_their_arguments(name):
    assert is_layer(f"{name}Backward0") == (name in LAYERS)
