"""Tiny random checkpoints of each decoder-only architecture, saved as transformers saves them."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support.data import WORDS

_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "initializer_range": 0.3,
}


def _template(before, image, after):
    return (
        before + "{% for part in messages[0]['content'] %}{% if part['type'] == 'image' %}"
        "{{ " + repr(image) + " }}{% else %}{{ part['text'] }}{% endif %}{% endfor %}"
        "{{ " + repr(after) + " }}"
    )


def _tokenizer(controls, by_bytes=True):
    """Byte pairs, as SmolVLM and Qwen have, or pieces that mark their spaces, as LLaVA has."""
    inner = Tokenizer(models.BPE())
    if by_bytes:
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.decoder, alphabet = decoders.ByteLevel(), [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    else:
        lines = pre_tokenizers.Split("\n", "isolated")
        spaces = pre_tokenizers.Metaspace(prepend_scheme="first")
        inner.pre_tokenizer = pre_tokenizers.Sequence([lines, spaces])
        inner.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n"]
    special = ["<s>", "</s>", *controls]
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    inner.train_from_iterator([" ".join(["a", *WORDS])], trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )


def _idefics():
    words = _tokenizer(
        ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    )
    config = hf.Idefics3Config(
        text_config=_TEXT | {"model_type": "llama", "vocab_size": len(words)},
        vision_config=_VISION | {"patch_size": 4},
        image_token_id=2,
        pad_token_id=1,
        scale_factor=2,
    )
    images = hf.Idefics3ImageProcessor(max_image_size={"longest_edge": 32})
    template = _template("<s>User:", "<image>", "<end_of_utterance>\nAssistant:")
    return config, hf.Idefics3Processor(images, words, image_seq_len=16, chat_template=template)


def _llava():
    words = _tokenizer(["<image>"], by_bytes=False)
    config = hf.LlavaConfig(
        text_config=_TEXT | {"model_type": "llama", "vocab_size": len(words)},
        vision_config=_VISION | {"model_type": "clip_vision_model", "patch_size": 8},
        image_token_id=2,
    )
    template = _template("USER: ", "<image>\n", " ASSISTANT:")
    options = {"chat_template": template, "num_additional_image_tokens": 1}
    return config, hf.LlavaProcessor(hf.CLIPImageProcessor(), words, 8, "default", **options)


def _qwen():
    marks = ["image_pad", "video_pad", "vision_start", "vision_end", "im_start", "im_end"]
    words = _tokenizer([f"<|{mark}|>" for mark in marks])
    rope = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 100.0}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    config = hf.Qwen2VLConfig(
        text_config=_TEXT | {"vocab_size": len(words), "rope_parameters": rope},
        vision_config=vision | {"initializer_range": 0.3},
        image_token_id=2,
        video_token_id=3,
        vision_start_token_id=4,
        vision_end_token_id=5,
    )
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    template = _template("<|im_start|>user\n", image, "<|im_end|>\n<|im_start|>assistant\n")
    parts = hf.Qwen2VLImageProcessor(patch_size=2), words, hf.Qwen2VLVideoProcessor()
    return config, hf.Qwen2VLProcessor(*parts, chat_template=template)


ARCHITECTURES = {"idefics": _idefics, "llava": _llava, "qwen": _qwen}


def write_tiny(folder, architecture):
    config, processor = ARCHITECTURES[architecture]()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        hf.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
