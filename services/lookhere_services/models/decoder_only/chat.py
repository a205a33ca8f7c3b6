"""A checkpoint's chat template, cut where a user's text goes. That text is never templated."""

import json
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor

from lookhere.errors import InvalidInput
from lookhere.limits import check_limit
from lookhere_services.decoding.rows import Tokens
from lookhere_services.decoding.vocabulary import Vocabulary

_SLOT = "lookhere-slot"
_MAX_INSTRUCTION_TOKENS = 256


class Chat:
    """`opening` is the text up to the user's, with the image's placeholder in it."""

    def __init__(self, name: str, processor: Any, embeddings: Tensor, ends: set[int]) -> None:
        content = [{"type": "image"}, {"type": "text", "text": _SLOT}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        self.opening, _, closing = text.partition(_SLOT)
        if str(processor.image_token) not in self.opening or not closing:
            raise InvalidInput("model", f"{name}'s chat template does not put the image first")
        tokenizer = processor.tokenizer.backend_tokenizer
        self._closing = _following(tokenizer, "a", closing)
        self._ends_in_space = closing[-1].isspace()
        self._plain = _without_control_tokens(tokenizer)
        # The template says which token closes a turn; a config often names another.
        control = set(self._plain.get_added_tokens_decoder())
        ends = ends | set([token for token in self._closing if token in control][:1])
        self.vocabulary = Vocabulary(self._plain, embeddings, sorted(ends), control)

    def turn(self, field: str, text: str) -> Tokens:
        """A user's text, and the template up to the reply."""
        tokens = self.typed(field, text)
        check_limit(field, len(tokens), _MAX_INSTRUCTION_TOKENS, "tokens")
        return tokens + self._closing

    def reply(self, field: str, text: str) -> Tokens:
        """A text as the first words of the reply. Only some templates leave a space to be said."""
        tokens = self.vocabulary.spoken(field, text)
        return self.typed(field, text) if tokens and self._ends_in_space else tokens

    def typed(self, field: str, text: str) -> Tokens:
        """A text's own tokens, as at the start of a line."""
        tokens = _following(self._plain, "a\n", text.strip())
        self.vocabulary.check_readable(field, tokens)
        return tokens


def _without_control_tokens(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that spells out "<image>" and every other added token as plain text."""
    settings = json.loads(tokenizer.to_str())
    for added in settings["added_tokens"]:
        added["special"] = True
    plain = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
    plain.encode_special_tokens = True
    return plain


def _following(tokenizer: Tokenizer, before: str, text: str) -> Tokens:
    """The tokens of a text that goes on from another. At a start, some tokenizers add a space."""
    skipped = len(tokenizer.encode(before, add_special_tokens=False))
    return tuple(tokenizer.encode(before + text, add_special_tokens=False).ids[skipped:])
