"""What a training run may choose. The defaults are the study's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    encoder: str = "vgg19.tv_in1k"
    random_encoder: bool = False
    dropout: float = 0.5
    averaging: float = 0  # above 0, validate and keep a moving average that keeps this much a step


@dataclass(frozen=True)
class CaptionerSettings(Settings):
    epochs: int = 16
    batch_size: int = 64
    learning_rate: float = 1e-3
    vocabulary: int = 10_000  # a caption with any rarer word is dropped
    embedding: int = 512
    hidden: int = 1024
    attention: int = 512
    coverage: float = 0.005  # the weight of "look at every cell once"


@dataclass(frozen=True)
class AnswererSettings(Settings):
    epochs: int = 256
    batch_size: int = 300
    learning_rate: float = 4e-4
    answers: int = 1000  # a question with any rarer answer is dropped
    hidden: int = 512
