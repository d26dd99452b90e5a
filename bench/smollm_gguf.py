"""Fetch SmolLM2-135M-Instruct and write it as 8-bit GGUF for llama.cpp: `python bench/smollm_gguf.py OUT`.

It needs the packages gguf, huggingface_hub and numpy. llama.cpp's own converter would need PyTorch.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def describe(out: gguf.GGUFWriter, config: Any, tokenizer: Any, chat: Any) -> None:
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([3 if token in special else 1 for token in tokens])  # control, or normal
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(chat["chat_template"])


def add_weights(out: gguf.GGUFWriter, config: Any, data: bytes) -> None:
    start = 8 + int.from_bytes(data[:8], "little")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in json.loads(data[8:start]).items():
        if name == "__metadata__":
            continue
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is {tensor['dtype']}, and only BF16 can be read.")
        first, end = tensor["data_offsets"]
        halves = np.frombuffer(data, "<u2", (end - first) // 2, start + first)
        weights = (halves.astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        if heads := rotated.get(name.split(".")[-2]):  # llama.cpp interleaves the two halves of each head
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        target, kind = names.get_name(name, try_suffixes=(".weight",)), gguf.GGMLQuantizationType.Q8_0
        if weights.ndim == 2:
            out.add_tensor(target, gguf.quants.quantize(weights, kind), raw_dtype=kind)
        else:
            out.add_tensor(target, weights)


def main(path: str) -> None:
    folder = Path(snapshot_download(MODEL, allow_patterns=FILES))
    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    out = gguf.GGUFWriter(path, "llama")
    describe(out, config, tokenizer, chat)
    add_weights(out, config, (folder / FILES[3]).read_bytes())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
