"""A tiny random OWL-ViT or OWLv2 in the Hugging Face layout, written without transformers."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import pre_tokenizers

WIDTH, TOKENS, CELLS, PATCH = 32, 48, 6, 8


def write_tiny_owl(folder, seed=0, kind="owlvit"):
    """Its tokenizer reads bytes, so that it tells any two short texts apart."""
    folder.mkdir(parents=True, exist_ok=True)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = [*alphabet, *(f"{letter}</w>" for letter in alphabet), "of</w>"]
    words += ["<|startoftext|>", "<|endoftext|>"]
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(words), "max_position_embeddings": TOKENS}
    text |= {"pad_token_id": 0, "bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    vision = {**sizes, "image_size": CELLS * PATCH, "patch_size": PATCH}
    config = {"model_type": kind, "projection_dim": WIDTH}
    files = {
        "config.json": config | {"text_config": text, "vision_config": vision},
        "preprocessor_config.json": {"image_mean": [0.5] * 3, "image_std": [0.25] * 3},
        "vocab.json": {word: at for at, word in enumerate(words)},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "merges.txt").write_text("#version: 0.2\no f</w>\n")
    save_file(_weights(kind, len(words), seed), folder / "model.safetensors", {"format": "pt"})
    return folder


def _weights(kind, words, seed):
    generator = torch.Generator().manual_seed(seed)
    weights = {f"{kind}.logit_scale": torch.tensor(3.0)}

    def add(name, *shape, spread=1.0):
        weights[name] = torch.randn(shape, generator=generator) * spread

    def linear(prefix, outputs=WIDTH, inputs=WIDTH):
        add(f"{prefix}.weight", outputs, inputs, spread=inputs**-0.5)
        add(f"{prefix}.bias", outputs, spread=0.1)

    def norm(prefix):
        add(f"{prefix}.weight", WIDTH, spread=0.1)
        add(f"{prefix}.bias", WIDTH, spread=0.1)
        weights[f"{prefix}.weight"] += 1

    text, vision = f"{kind}.text_model", f"{kind}.vision_model"
    for tower in (text, vision):
        for index in range(2):
            prefix = f"{tower}.encoder.layers.{index}"
            for part in ("q", "k", "v", "out"):
                linear(f"{prefix}.self_attn.{part}_proj")
            norm(f"{prefix}.layer_norm1")
            norm(f"{prefix}.layer_norm2")
            linear(f"{prefix}.mlp.fc1", outputs=2 * WIDTH)
            linear(f"{prefix}.mlp.fc2", inputs=2 * WIDTH)
    add(f"{text}.embeddings.token_embedding.weight", words, WIDTH)
    add(f"{text}.embeddings.position_embedding.weight", TOKENS, WIDTH, spread=0.1)
    add(f"{vision}.embeddings.class_embedding", WIDTH)
    add(f"{vision}.embeddings.patch_embedding.weight", WIDTH, 3, PATCH, PATCH, spread=0.1)
    add(f"{vision}.embeddings.position_embedding.weight", CELLS**2 + 1, WIDTH, spread=0.1)
    for name in ("text_projection", "visual_projection"):
        add(f"{kind}.{name}.weight", WIDTH, WIDTH, spread=WIDTH**-0.5)
    for name in (f"{text}.final_layer_norm", f"{vision}.pre_layernorm", f"{vision}.post_layernorm"):
        norm(name)
    norm("layer_norm")
    for name in ("class_head.dense0", "box_head.dense0", "box_head.dense1"):
        linear(name)
    for name in ("class_head.logit_shift", "class_head.logit_scale"):
        linear(name, outputs=1)
    linear("box_head.dense2", outputs=4)
    return weights
