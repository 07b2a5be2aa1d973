"""Turns a Hugging Face BERT into the files that google-research/bert's scripts take.

shardloop run examples/python/bert_from_safetensors.py MODEL_DIR OUTPUT_DIR

MODEL_DIR holds config.json, vocab.txt and model.safetensors. OUTPUT_DIR gets bert_config.json,
vocab.txt and bert_model.ckpt. It needs the `safetensors` package.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16 weights)
import numpy as np
import tensorflow.compat.v1 as tf
from safetensors import SafetensorError
from safetensors.numpy import load_file

# Applied in turn to a PyTorch name.
RENAMINGS = [
    (r"^(?=embeddings|encoder|pooler)", "bert."),
    (r"layer\.(\d+)", r"layer_\1"),
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"_embeddings\.weight$", "_embeddings"),
    (r"^cls\.(predictions|seq_relationship)\.bias$", r"cls.\1.output_bias"),
    (r"^cls\.seq_relationship\.weight$", "cls.seq_relationship.output_weights"),
    (r"\.weight$", ".kernel"),
    (r"\.", "/"),
]
# A counter, and a second name for the word embeddings and the output bias.
NOT_WEIGHTS = re.compile(r"position_ids$|^cls\.predictions\.decoder\.")
# What modeling.py has no setting for.
FIXED = {"model_type": "bert", "position_embedding_type": "absolute", "layer_norm_eps": 1e-12}


def renamed(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, array in weights.items():
        if NOT_WEIGHTS.search(name):
            continue
        for pattern, replacement in RENAMINGS:
            name = re.sub(pattern, replacement, name)
        # PyTorch keeps a dense layer's weights as [out, in].
        arrays[name] = (array.T if name.endswith("/kernel") else array).astype(
            np.float32, copy=False
        )
    return arrays


def save(arrays: dict[str, np.ndarray], prefix: Path) -> None:
    with tf.Graph().as_default(), tf.Session() as session:
        # Fed, since constants would keep a second copy of the weights in the graph.
        feeds = {tf.placeholder(tf.float32, array.shape): array for array in arrays.values()}
        for name, first in zip(arrays, feeds, strict=True):
            tf.Variable(first, name=name)
        session.run(tf.global_variables_initializer(), feeds)
        tf.train.Saver().save(session, str(prefix), write_meta_graph=False)


def convert(model: Path, output: Path) -> int:
    config = json.loads((model / "config.json").read_text(encoding="utf-8-sig"))
    for key, value in FIXED.items():
        if config.get(key, value) != value:
            raise ValueError(f"config.json has {key} = {config[key]}, but BERT's is {value}")
    arrays = renamed(load_file(model / "model.safetensors"))
    output.mkdir(parents=True, exist_ok=True)
    if output.resolve() != model.resolve():
        shutil.copyfile(model / "vocab.txt", output / "vocab.txt")
    (output / "bert_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    save(arrays, output / "bert_model.ckpt")
    return len(arrays)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model_dir", type=Path)
parser.add_argument("output_dir", type=Path)
arguments = parser.parse_args()
try:
    count = convert(arguments.model_dir, arguments.output_dir)
except (OSError, ValueError, SafetensorError) as error:
    parser.exit(1, f"cannot convert {arguments.model_dir}: {error}\n")
print(f"wrote {count} tensors to {arguments.output_dir / 'bert_model.ckpt'}")
