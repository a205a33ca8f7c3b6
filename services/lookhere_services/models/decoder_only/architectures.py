"""Where each architecture's image tokens lie. Its checkpoint's processor and template do the rest.

An image is shown as one square, so its tokens are one run, in reading order, on a square grid.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

Inputs = Mapping[str, Tensor]  # what a processor gives for the opening of a prompt and one image

_QWEN_CELLS = 16  # along a side; it takes any number


def _tower_side(config: Any) -> int:
    return int(config.vision_config.image_size)


def _token_count(model: Any, inputs: Inputs) -> int:
    return inputs["input_ids"].shape[1]


@dataclass(frozen=True)
class Architecture:
    side: Callable[[Any], int] = _tower_side  # of the square, in pixels, from the model's config
    # What stops the image processor from cutting or resizing that square.
    image_options: Mapping[str, Any] = field(default_factory=dict)
    next_position: Callable[[Any, Inputs], int] = _token_count  # of the token after the inputs


def _qwen_side(config: Any) -> int:
    vision = config.vision_config
    return int(_QWEN_CELLS * vision.patch_size * vision.spatial_merge_size)


def _qwen_next_position(model: Any, inputs: Inputs) -> int:
    """An image's tokens are numbered by row and column, so they take fewer positions."""
    positions, _ = model.get_rope_index(**inputs)
    return int(positions.max()) + 1


_IDEFICS = Architecture(image_options={"do_resize": False, "do_image_splitting": False})

# By the name in a checkpoint's config.json.
ARCHITECTURES = {
    "Idefics3ForConditionalGeneration": _IDEFICS,
    "LlavaForConditionalGeneration": Architecture(
        image_options={"do_resize": False, "do_center_crop": False}
    ),
    "Qwen2VLForConditionalGeneration": Architecture(
        _qwen_side, {"do_resize": False}, _qwen_next_position
    ),
}
