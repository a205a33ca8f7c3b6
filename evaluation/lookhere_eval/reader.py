"""A language model that sees no picture, and answers a run's questions from their captions.

Its answers are kept in the run's folder, so that later reports need no model.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from lookhere.errors import InvalidInput
from lookhere.stored.files import read_versioned
from lookhere_eval.journal import Manifest, Record
from lookhere_eval.records import STEERED, UNFORCED, ImageRecords, RunFolder

NO_CAPTION = "no-caption"
FORMAT_VERSION = 1
_FILE = "reader.json"
_BATCH, _LONGEST_PROMPT, _LONGEST_ANSWER = 16, 512, 8


def prompts(image: ImageRecords, settings: Manifest) -> Iterator[tuple[Record, dict[str, str]]]:
    """Each "other" question that has both captions, with the reader's prompt by condition."""
    for question in image.by_kind["question"]:
        steered = image.text(STEERED, settings["policy"], question["id"], settings["levels"][-1])
        unforced = image.text(UNFORCED)
        if question["answer_type"] == "other" and steered is not None and unforced is not None:
            asked = f"Question: {question['text']}\nShort answer:"
            contexts = {UNFORCED: unforced, STEERED: steered}
            own = {name: f"Context: {caption}.\n{asked}" for name, caption in contexts.items()}
            yield question, {NO_CAPTION: asked, **own}


def stored_answers(run: RunFolder) -> Mapping[str, str]:
    """By prompt; empty if no reader has read this run."""
    return dict(_stored(run).get("answers", {}))


def read_run(folder: Path, model: str) -> None:
    """Answer the prompts that this model has not answered yet."""
    run = RunFolder(folder)
    settings, output = run.manifest()["settings"], run.report(_FILE)
    output.check()
    wanted = {
        p for image in run.images() for _, own in prompts(image, settings) for p in own.values()
    }
    if not wanted:
        raise InvalidInput("reader", f'{folder} has no "other" question with a human answer')
    reader, stored = _Reader(model), _stored(run)
    answers = dict(stored.get("answers", {})) if stored.get("model") == reader.identity else {}
    missing = sorted(wanted - answers.keys(), key=lambda prompt: (len(prompt), prompt))
    try:
        for start in tqdm(range(0, len(missing), _BATCH), unit="batch"):
            batch = missing[start : start + _BATCH]
            answers |= zip(batch, reader(batch), strict=True)
    finally:  # an interrupted reading resumes
        content = {"format_version": FORMAT_VERSION, "model": reader.identity, "answers": answers}
        output.write(json.dumps(content, indent=1) + "\n")


def _stored(run: RunFolder) -> Record:
    path = run.path / _FILE
    return read_versioned(path, FORMAT_VERSION) if path.exists() else {}


class _Reader:
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModelForSeq2SeqLM.from_pretrained(name, use_safetensors=True).eval()
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InvalidInput(
                "reader", f"cannot load {name}, as a text-to-text model: {cause}"
            ) from error
        revision = getattr(self._model.config, "_commit_hash", None)
        self.identity = {
            "name": Path(name).name if Path(name).is_dir() else name,
            "revision": revision,
        }

    def __call__(self, texts: Sequence[str]) -> list[str]:
        given = self._tokenizer(
            list(texts),
            padding=True,
            truncation=True,
            max_length=_LONGEST_PROMPT,
            return_tensors="pt",
        )
        said = self._model.generate(
            given["input_ids"],
            attention_mask=given["attention_mask"],
            max_new_tokens=_LONGEST_ANSWER,
            do_sample=False,
        )
        return list(self._tokenizer.batch_decode(said, skip_special_tokens=True))
