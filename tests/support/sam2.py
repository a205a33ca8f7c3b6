"""A tiny random SAM 2."""

import torch


def write_tiny_sam2(folder, side=128):
    from transformers import Sam2Config, Sam2Model

    backbone = {"hidden_size": 8, "embed_dim_per_stage": [8, 16, 32, 64]}
    backbone |= {"blocks_per_stage": [1, 1, 2, 1], "global_attention_blocks": [3]}
    vision = {
        "backbone_config": {"model_type": "sam2_hiera_det_model", **backbone},
        "backbone_channel_list": [64, 32, 16, 8],
        "backbone_feature_sizes": [[side // stride] * 2 for stride in (4, 8, 16)],
    }
    config = Sam2Config(vision_config=vision, prompt_encoder_config={"image_size": side})
    torch.manual_seed(0)
    model = Sam2Model(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    return model
