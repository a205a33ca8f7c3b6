"""Reading an OWL-ViT or OWLv2 checkpoint in the Hugging Face layout."""

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from lookhere.errors import InvalidInput
from lookhere_services.models.two_towers import TowerCheckpoint

_COMMON = {"num_hidden_layers": 12, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}
_DEFAULTS = {
    "vision": _COMMON | {"num_attention_heads": 12},
    "text": _COMMON | {"num_attention_heads": 8},
}
_START, _END = "<|startoftext|>", "<|endoftext|>"
# How CLIP splits a text before it merges bytes: into endings, words, digits and signs.
_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


class Checkpoint(TowerCheckpoint):
    KINDS = ("owlvit", "owlv2")
    DESCRIPTION = "an OWL-ViT or OWLv2"
    DEFAULTS = _DEFAULTS

    def tokenizer(self, length: int) -> Tokenizer:
        """CLIP's. It cuts a text to `length` tokens, of which the first and last are marks."""
        tokenizer = Tokenizer(self._byte_pairs())
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        pieces = pre_tokenizers.Split(Regex(_PIECES), "removed", invert=True)
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pieces, as_bytes])
        # The marks are no added tokens, so a user's "<|endoftext|>" stays text.
        marks = [(mark, tokenizer.token_to_id(mark)) for mark in (_START, _END)]
        tokenizer.post_processor = processors.TemplateProcessing(f"{_START} $A {_END}", None, marks)
        tokenizer.enable_truncation(length)
        return tokenizer

    def _byte_pairs(self) -> models.Model:
        """The published checkpoints have two files for them, and those saved since have one."""
        try:
            if (whole := self.folder / "tokenizer.json").exists():
                pairs: models.Model = Tokenizer.from_file(str(whole)).model
                return pairs
            files = str(self.folder / "vocab.json"), str(self.folder / "merges.txt")
            return models.BPE.from_file(*files, end_of_word_suffix="</w>")
        except Exception as error:  # the library raises no narrower kind
            problem = f"{self.name} has no readable tokenizer.json, nor vocab.json and merges.txt"
            raise InvalidInput("model", problem) from error
