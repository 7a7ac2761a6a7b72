"""Answers a prompt with a compiled language model, and says how fast."""

import argparse
import itertools
import sys
import time
from pathlib import Path

import torch
import transformers
from decoder import Decoder


def reference(model: str, prompt: list[int], count: int) -> list[int]:
    """The greedy tokens of transformers at float32."""
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    ids = torch.tensor([prompt])
    tokens = network.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=count)
    return list(tokens[0, len(prompt) :].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="its name on Hugging Face, for the tokenizer")
    parser.add_argument("library", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--threads", type=int, default=0, help="0 is one for each core")
    parser.add_argument("--tokens", type=int, default=256, help="the most to generate")
    parser.add_argument("--check", action="store_true", help="fail unless transformers gives the same tokens")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    decoder = Decoder(arguments.library, arguments.threads)

    tokens, times = [], [time.perf_counter()]
    for token in itertools.islice(decoder.greedy(prompt), arguments.tokens):
        tokens.append(token)
        times.append(time.perf_counter())
        streamer.put(torch.tensor([token]))
        if token == tokenizer.eos_token_id:
            break
    streamer.end()
    if len(tokens) > 1:
        rate = (len(tokens) - 1) / (times[-1] - times[1])
        print(f"\n{len(prompt)} tokens of prompt in {times[1] - times[0]:.2f} s, then {rate:.0f} tokens/s")

    if arguments.check:
        expected = reference(arguments.model, prompt, arguments.tokens)
        if tokens != expected:
            sys.exit(f"transformers gives other tokens:\n{tokenizer.decode(expected)}")
        print(f"transformers gives the same {len(tokens)} tokens")


if __name__ == "__main__":
    main()
