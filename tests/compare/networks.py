"""Networks of well-known shapes with random weights, for when compare.py is given no model."""

from collections.abc import Callable
from pathlib import Path

from models import write_case


class Network:
    """ONNX text under construction, with the input `x`. Each method gives the name of what it adds."""

    def __init__(self, *shape: int) -> None:
        self.inputs = [f"float{list(shape)} x"]
        self.nodes: list[str] = []

    def node(self, operator: str, *operands: str) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name} = {operator}({', '.join(operands)})")
        return name

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.inputs)}"
        self.inputs.append(f"float{list(shape)} {name}")
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.node(f"Constant<value_ints={list(shape)}>"))

    def linear(self, x: str, before: int, after: int) -> str:
        return self.node("Gemm<transB=1>", x, self.weight(after, before), self.weight(after))

    def conv(self, x: str, before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> str:
        operator = f"Conv<strides={[stride] * 2}, pads={[size // 2] * 4}, group={groups}>"
        return self.node(operator, x, self.weight(after, before // groups, size, size), self.weight(after))

    def classify(self, x: str, channels: int) -> str:
        return self.linear(self.node("Flatten", self.node("GlobalAveragePool", x)), channels, 1000)


def perceptron() -> Network:
    net, x = Network(1, 64), "x"
    for before, after in [(64, 256), (256, 256), (256, 16)]:
        x = net.node("Tanh", net.linear(x, before, after))
    return net


def resnet18() -> Network:
    net, before = Network(1, 3, 224, 224), 64
    x = net.node("Relu", net.conv("x", 3, before, 7, stride=2))
    x = net.node("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", x)
    for after in [64, 64, 128, 128, 256, 256, 512, 512]:
        stride = after // before
        branch = net.conv(net.node("Relu", net.conv(x, before, after, 3, stride)), after, after, 3)
        shortcut = x if stride == 1 else net.conv(x, before, after, 1, stride)
        x, before = net.node("Relu", net.node("Add", branch, shortcut)), after
    net.classify(x, before)
    return net


def mobilenet_v1() -> Network:
    net, before = Network(1, 3, 224, 224), 32
    x = net.node("Relu", net.conv("x", 3, before, 3, stride=2))
    for after, stride in [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2)]:
        x = net.node("Relu", net.conv(x, before, before, 3, stride, groups=before))
        x, before = net.node("Relu", net.conv(x, before, after, 1)), after
    net.classify(x, before)
    return net


def encoder() -> Network:
    tokens, width, heads = 128, 384, 12
    net, x = Network(tokens, width), "x"

    def project(x: str, order: list[int]) -> str:
        return net.node(f"Transpose<perm={order}>", net.reshape(net.linear(x, width, width), tokens, heads, -1))

    def add_and_normalise(x: str, branch: str) -> str:
        return net.node("LayerNormalization", net.node("Add", x, branch), net.weight(width), net.weight(width))

    for _ in range(6):
        scores = net.node("MatMul", project(x, [1, 0, 2]), project(x, [1, 2, 0]))
        scaled = net.node("Mul", scores, net.node(f"Constant<value_float={(width // heads) ** -0.5}>"))
        mixed = net.node("MatMul", net.node("Softmax", scaled), project(x, [1, 0, 2]))
        joined = net.reshape(net.node("Transpose<perm=[1,0,2]>", mixed), tokens, width)
        x = add_and_normalise(x, net.linear(joined, width, width))
        x = add_and_normalise(x, net.linear(net.node("Gelu", net.linear(x, width, 4 * width)), 4 * width, width))
    return net


def lstm() -> Network:
    steps, hidden = 100, 256
    net, x = Network(steps, 1, hidden), "x"
    for _ in range(2):
        weights = [net.weight(1, 4 * hidden, hidden) for _ in range(2)]
        x = net.reshape(net.node(f"LSTM<hidden_size={hidden}>", x, *weights), steps, 1, hidden)
    return net


NETWORKS: list[Callable[[], Network]] = [perceptron, resnet18, mobilenet_v1, encoder, lstm]


def write_networks(parent: Path) -> list[Path]:
    """Writes each network into a folder of its own."""
    folders = [parent / build.__name__ for build in NETWORKS]
    for folder, build in zip(folders, NETWORKS, strict=True):
        net = build()
        write_case(folder, ", ".join(net.inputs), " ".join([*net.nodes, f"y = Identity(t{len(net.nodes) - 1})"]))
    return folders
