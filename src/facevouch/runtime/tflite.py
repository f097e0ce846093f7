"""Conversion of Google's two face models from TensorFlow Lite to ONNX.

ONNX Runtime is fastest when a whole network stays in its blocked layout. Channels are therefore zero-padded
to whole blocks, and a shortcut's channel padding is done by a convolution.
"""

from typing import Any

import numpy as np
import tflite
from onnx import TensorProto, helper

from facevouch.runtime.rewrite import GraphBuilder

_INPUT_NAME = "pixels"
_BLOCK_SIZE = 16
_DTYPES = {tflite.TensorType.FLOAT32: "<f4", tflite.TensorType.FLOAT16: "<f2", tflite.TensorType.INT32: "<i4"}


def convert_tflite_to_onnx(content: bytes) -> bytes:
    """Convert the TFLite file `content` to a serialised ONNX model with input (1, 3, H, W).

    The outputs keep their shapes and order.
    """
    return _TfliteConverter(tflite.Model.GetRootAs(content)).build_model()


class _TfliteConverter(GraphBuilder):
    """Supports only the operators and options of those two files, whose hashes are pinned."""

    def __init__(self, source: tflite.Model) -> None:
        super().__init__("tflite")
        self._source, self._graph = source, source.Subgraphs(0)
        # a name or a constant, by tensor index
        self._values: dict[int, Any] = {self._graph.Inputs(0): _INPUT_NAME}

    def build_model(self) -> bytes:
        """Convert every operator, and return the serialised ONNX model."""
        for operator in map(self._graph.Operators, range(self._graph.OperatorsLength())):
            self._values[operator.Outputs(0)] = self._convert_operator(operator)
        _, height, width, channels = self._get_shape(self._graph.Inputs(0))
        pixels = helper.make_tensor_value_info(_INPUT_NAME, TensorProto.FLOAT, [1, channels, height, width])
        outputs = [
            helper.make_tensor_value_info(self._to_channels_last(i), TensorProto.FLOAT, self._get_shape(i))
            for i in self._graph.OutputsAsNumpy()
        ]
        graph = helper.make_graph([], "face", [pixels], outputs)
        self.write_to(graph)
        opsets = [helper.make_opsetid("", 20)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    def _convert_operator(self, operator: tflite.Operator) -> str | np.ndarray:
        x, *operands = map(self._get_value, operator.InputsAsNumpy())
        shape = self._get_shape(operator.Outputs(0))
        in_channels = _round_up_to_block(self._get_shape(operator.Inputs(0))[-1])
        out_channels = _round_up_to_block(shape[-1])
        operator_name = tflite.opcode2name(self._source.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        match operator_name:
            case "DEQUANTIZE":
                return x.astype(np.float32)
            case "CONV_2D":
                kernel_channels = 3 if x == _INPUT_NAME else in_channels
                kernel = _pad_with_zeros(operands[0].transpose(0, 3, 1, 2), out_channels, kernel_channels)
                attributes = _read_convolution_attributes(operator, tflite.Conv2DOptions())
                bias = _pad_with_zeros(operands[1], out_channels)
                return self.add_node("Conv", x, kernel, bias, **attributes)
            case "DEPTHWISE_CONV_2D":
                kernel = _pad_with_zeros(operands[0].transpose(3, 0, 1, 2), out_channels)
                attributes = _read_convolution_attributes(operator, tflite.DepthwiseConv2DOptions())
                bias = _pad_with_zeros(operands[1], out_channels)
                return self.add_node("Conv", x, kernel, bias, group=out_channels, **attributes)
            case "PAD":
                padding_kernel = np.eye(out_channels, in_channels, dtype=np.float32)[:, :, None, None]
                return x if out_channels == in_channels else self.add_node("Conv", x, padding_kernel)
            case "PRELU":
                return self.add_prelu(x, _pad_with_zeros(operands[0].ravel(), out_channels))
            case "MAX_POOL_2D":
                return self.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
            case "RELU" | "ADD":
                return self.add_node(operator_name.title(), x, *operands)
            case "RESHAPE":
                return self.add_node("Reshape", self._to_channels_last(operator.Inputs(0)), np.array(shape))
            case "CONCATENATION":
                return self.add_node("Concat", x, *operands, axis=1)
        raise ValueError(f"the operator {operator_name} is not supported")

    def _get_value(self, tensor_index: int) -> Any:
        if tensor_index in self._values:
            return self._values[tensor_index]
        stored = self._graph.Tensors(tensor_index)
        content = self._source.Buffers(stored.Buffer()).DataAsNumpy()
        return content.view(_DTYPES[stored.Type()]).reshape(self._get_shape(tensor_index))

    def _get_shape(self, tensor_index: int) -> list[int]:
        return self._graph.Tensors(tensor_index).ShapeAsNumpy().tolist()

    def _to_channels_last(self, tensor_index: int) -> str:
        """Convert a tensor to TensorFlow Lite's layout (NHWC), without the channel padding."""
        if len(shape := self._get_shape(tensor_index)) != 4:
            return self._values[tensor_index]
        transposed = self.add_node("Transpose", self._values[tensor_index], perm=[0, 2, 3, 1])
        return self.add_node("Slice", transposed, np.zeros(4, np.int64), np.array(shape))


def _round_up_to_block(channels: int) -> int:
    return channels + -channels % _BLOCK_SIZE


def _pad_with_zeros(weight: np.ndarray, *lengths: int) -> np.ndarray:
    """Zero-pad the leading axes of `weight` to `lengths`."""
    padded_shape = lengths + weight.shape[len(lengths) :]
    return np.pad(weight, [(0, padding) for padding in np.subtract(padded_shape, weight.shape).tolist()])


def _read_convolution_attributes(operator: tflite.Operator, options: Any) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    options.Init(table.Bytes, table.Pos)
    padding = "VALID" if options.Padding() == tflite.Padding.VALID else "SAME_UPPER"
    return {"strides": [options.StrideH(), options.StrideW()], "auto_pad": padding}
