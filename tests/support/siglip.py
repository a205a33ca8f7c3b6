"""A tiny random SigLIP in the Hugging Face layout, written without transformers."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WIDTH, TOKENS, CELLS, PATCH = 32, 48, 4, 8


def write_tiny_siglip(folder, seed=0):
    """Its tokenizer reads bytes, so that it tells any two short texts apart."""
    folder.mkdir(parents=True, exist_ok=True)
    alphabet = ["<pad>", "<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(alphabet)}, []))
    tokenizer.add_special_tokens(alphabet[:2])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    text = {**sizes, "vocab_size": len(alphabet), "max_position_embeddings": TOKENS}
    text |= {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
    vision = {**sizes, "image_size": CELLS * PATCH, "patch_size": PATCH}
    files = {
        "config.json": {"model_type": "siglip", "text_config": text, "vision_config": vision},
        "preprocessor_config.json": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        "tokenizer_config.json": {"pad_token": "<pad>"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    save_file(_weights(len(alphabet), seed), folder / "model.safetensors", {"format": "pt"})
    return folder


def _weights(words, seed):
    generator = torch.Generator().manual_seed(seed)
    weights = {"logit_scale": torch.tensor([3.0]), "logit_bias": torch.tensor([-10.0])}

    def add(name, *shape, spread=1.0):
        weights[name] = torch.randn(shape, generator=generator) * spread

    def linear(prefix, outputs=WIDTH, inputs=WIDTH):
        add(f"{prefix}weight", outputs, inputs, spread=inputs**-0.5)
        add(f"{prefix}bias", outputs, spread=0.1)

    def norm(prefix):
        add(f"{prefix}.weight", WIDTH, spread=0.1)
        add(f"{prefix}.bias", WIDTH, spread=0.1)
        weights[f"{prefix}.weight"] += 1

    def feed_forward(prefix):
        linear(f"{prefix}.mlp.fc1.", outputs=2 * WIDTH)
        linear(f"{prefix}.mlp.fc2.", inputs=2 * WIDTH)

    for tower in ("text", "vision"):
        for index in range(2):
            prefix = f"{tower}_model.encoder.layers.{index}"
            for part in ("q", "k", "v", "out"):
                linear(f"{prefix}.self_attn.{part}_proj.")
            norm(f"{prefix}.layer_norm1")
            norm(f"{prefix}.layer_norm2")
            feed_forward(prefix)
    add("text_model.embeddings.token_embedding.weight", words, WIDTH)
    add("text_model.embeddings.position_embedding.weight", TOKENS, WIDTH, spread=0.1)
    norm("text_model.final_layer_norm")
    linear("text_model.head.")
    add("vision_model.embeddings.patch_embedding.weight", WIDTH, 3, PATCH, PATCH, spread=0.1)
    add("vision_model.embeddings.patch_embedding.bias", WIDTH, spread=0.1)
    add("vision_model.embeddings.position_embedding.weight", CELLS**2, WIDTH, spread=0.1)
    norm("vision_model.post_layernorm")
    add("vision_model.head.probe", 1, 1, WIDTH)
    linear("vision_model.head.attention.in_proj_", outputs=3 * WIDTH)
    linear("vision_model.head.attention.out_proj.")
    norm("vision_model.head.layernorm")
    feed_forward("vision_model.head")
    return weights
