"""Ranks sentences by their likeness to a query, with the ONNX model of all-MiniLM-L6-v2."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from singa_like import sonnx

MODEL, FILES = "Xenova/all-MiniLM-L6-v2", ["onnx/model.onnx", "tokenizer.json"]
SENTENCES = [
    "Someone is strumming a guitar.",
    "The stock market fell sharply today.",
    "A man is playing music.",
    "Two dogs run across a field.",
]


def embed(folder: Path, sentences: list[str]) -> NDArray[np.float32]:
    """A vector of length 1 for each sentence: the mean over its tokens."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(256)
    # Each new length needs a plan of its own, so lengths are rounded up.
    tokenizer.enable_padding(pad_to_multiple_of=16)
    encoded = tokenizer.encode_batch(sentences)
    tokens, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
    model = sonnx.prepare(folder / "onnx/model.onnx")
    (states,) = model.run(
        {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    )
    totals = (states * mask[..., None]).sum(1, dtype=np.float32)
    vectors: NDArray[np.float32] = totals / np.linalg.norm(totals, axis=1, keepdims=True)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="the query, then others")
    parser.add_argument("--model", type=Path, metavar="DIR", help=f"a copy of {MODEL}")
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give a query, and at least one sentence to compare it with")
    folder = options.model or Path(snapshot_download(MODEL, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{folder} has no {missing[0]}")

    query, *others = embed(folder, options.sentences)
    print(options.sentences[0])
    scores = [float(query @ other) for other in others]
    for score, sentence in sorted(zip(scores, options.sentences[1:], strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
