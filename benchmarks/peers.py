"""The alternatives, each at its best: transformers, in the same precision, batched."""

import io
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.internals import PROMPT, Hardware
from benchmarks.random_blip import ARCHITECTURES
from benchmarks.workload import QUESTIONS, STEPS, Job


class _Stock:
    def __init__(self, role: str, name: str, hardware: Hardware) -> None:
        self.hardware = hardware
        model = ARCHITECTURES[role].from_pretrained(name, dtype=hardware.dtype)
        self.model: Any = model.to(hardware.device).eval()
        self.tokenizer: Any = transformers.BertTokenizer.from_pretrained(name)
        self._processor: Any = transformers.BlipImageProcessor.from_pretrained(name)
        self.text = self.model.config.text_config

    def pixels_of(self, job: Job) -> Tensor:
        return self._pixels([_opened(job)])

    def _pixels(self, images: list[Image.Image]) -> Tensor:
        pixels: Tensor = self._processor(images=images, return_tensors="pt").pixel_values
        return pixels.to(self.hardware.device, self.hardware.dtype)

    def encode(self, images: list[Image.Image]) -> Tensor:
        features: Tensor = self.model.vision_model(pixel_values=self._pixels(images))[0]
        return features

    def encoded(self, jobs: list[Job], rows: int) -> Tensor:
        """Each image's features, `rows` times over. A lone image's are not copied."""
        features = self.encode([_opened(job) for job in jobs])
        return features[:, None].expand(-1, rows, -1, -1).flatten(0, 1)

    def generate(self, prompt: list[int], states: Tensor, **options: Any) -> list[str]:
        tokens = self.model.text_decoder.generate(
            input_ids=torch.tensor([prompt] * len(states), device=self.hardware.device),
            encoder_hidden_states=states,
            eos_token_id=self.text.sep_token_id,
            pad_token_id=self.text.pad_token_id,
            **options,
        )
        return list(self.tokenizer.batch_decode(tokens, skip_special_tokens=True))


class StockCaptioner(_Stock):
    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__("captioner", name, hardware)
        words = self.tokenizer(PROMPT, add_special_tokens=False).input_ids
        self._prompt = [self.text.bos_token_id, *words]

    @torch.inference_mode()
    def whole(self, jobs: list[Job], rows: int) -> list[str]:
        """One encoding and `rows` captions an image. Forcing no attention flatters it."""
        return self._captions(self.encoded(jobs, rows))

    @torch.inference_mode()
    def crops(self, job: Job) -> list[str]:
        image = _opened(job)
        crops = [image.crop((b.x, b.y, b.x + b.width, b.y + b.height)) for b in job.boxes]
        # On a CPU, a large batch outgrows the cache and is slower than single images.
        step = len(crops) if self.hardware.is_gpu else 1
        parts = [self.encode(crops[at : at + step]) for at in range(0, len(crops), step)]
        return self._captions(torch.cat(parts))

    def _captions(self, states: Tensor) -> list[str]:
        return self.generate(self._prompt, states, min_new_tokens=STEPS, max_new_tokens=STEPS)


class StockAnswerer(_Stock):
    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__("vqa", name, hardware)

    @torch.inference_mode()
    def answers(self, jobs: list[Job]) -> list[str]:
        asked = self.tokenizer(list(QUESTIONS) * len(jobs), padding=True, return_tensors="pt")
        asked = asked.to(self.hardware.device)
        states = self.model.text_encoder(
            input_ids=asked.input_ids,
            attention_mask=asked.attention_mask,
            encoder_hidden_states=self.encoded(jobs, len(QUESTIONS)),
        )[0]
        return self.generate([self.text.bos_token_id], states, max_new_tokens=20)


def _opened(job: Job) -> Image.Image:
    return Image.open(io.BytesIO(job.jpeg)).convert("RGB")
