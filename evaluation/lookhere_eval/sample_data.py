"""A tiny data set on the free photographs that scikit-image ships.

The boxes, questions and answers are model-labelled. The photographs are by NASA (astronaut),
Rachel Michetti (coffee, CC0), SpaceX (rocket) and the Middlebury stereo benchmark (motorcycle).
"""

import json
import shutil
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

_BOXES = {
    "astronaut.png": {
        "flag": (0, 0, 95, 300),
        "space shuttle": (352, 0, 110, 290),
        "helmet": (278, 343, 232, 169),
    },
    "motorcycle_left.png": {
        "motorcycle": (95, 70, 590, 382),
        "bench": (42, 108, 240, 200),
        "box": (525, 30, 155, 72),
    },
    "coffee.png": {"cup": (172, 15, 238, 295), "spoon": (322, 65, 103, 262)},
    "rocket.jpg": {"rocket": (305, 125, 35, 285), "tower": (0, 0, 92, 427)},
}
_QUESTIONS = {
    "astronaut.png": {"What color is her suit?": "orange"},
    "motorcycle_left.png": {"What is on the shelves?": "boxes"},
    "coffee.png": {"What is the table made of?": "wood"},
    "rocket.jpg": {"What color is the sky?": "blue"},
}


def write_sample_data(folder: Path) -> Path:
    """Lay the data set out in `folder`, as COCO and VQA files."""
    (folder / "images").mkdir(parents=True)
    names = list(dict.fromkeys(name for boxes in _BOXES.values() for name in boxes))
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    questions: list[dict[str, Any]] = []
    for image_id, file_name in enumerate(_BOXES, 1):
        with as_file(files("skimage") / "data" / file_name) as photograph:
            shutil.copyfile(photograph, folder / "images" / file_name)
        images.append({"id": image_id, "file_name": file_name})
        for name, box in _BOXES[file_name].items():
            ids = {"id": len(boxes) + 1, "image_id": image_id, "category_id": names.index(name)}
            boxes.append({**ids, "bbox": box})
        for question, answer in _QUESTIONS[file_name].items():
            ids = {"question_id": len(questions) + 1, "image_id": image_id}
            questions.append({**ids, "question": question, "multiple_choice_answer": answer})
    categories = [{"id": index, "name": name} for index, name in enumerate(names)]
    contents = {
        "instances.json": {"images": images, "annotations": boxes, "categories": categories},
        "questions.json": {"questions": questions},
        "annotations.json": {"annotations": questions},
    }
    for file_name, content in contents.items():
        (folder / file_name).write_text(json.dumps(content))
    return folder
