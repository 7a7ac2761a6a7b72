"""Exports one decoding step of a language model as ONNX, with its key/value cache as inputs and outputs."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers


class Step(torch.nn.Module):  # type: ignore[misc]
    """Takes new tokens and each layer's keys and values. Gives the last token's logits and the longer cache."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def forward(self, input_ids: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.model(input_ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on Hugging Face")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    step = Step(arguments.model).eval()
    config = step.model.config
    parts = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    past = [torch.zeros(1, config.num_key_value_heads, 8, config.head_dim) for _ in parts]
    torch.onnx.export(
        step,
        (torch.zeros(1, 4, dtype=torch.int64), *past),
        arguments.output,
        input_names=["input_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=({1: "new"}, tuple({2: "past"} for _ in parts)),
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    main()
