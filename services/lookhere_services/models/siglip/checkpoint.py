"""Reading a SigLIP checkpoint in the Hugging Face layout."""

from tokenizers import Tokenizer

from lookhere.errors import InvalidInput
from lookhere_services.hardware import Hardware
from lookhere_services.models.two_towers import TowerCheckpoint

_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh",
}


class Checkpoint(TowerCheckpoint):
    KINDS = ("siglip",)
    DESCRIPTION = "a SigLIP of fixed size"
    DEFAULTS = dict.fromkeys(("vision", "text"), _DEFAULTS)

    def __init__(self, name: str, hardware: Hardware) -> None:
        super().__init__(name, hardware)
        if not (self.folder / "tokenizer.json").exists():
            raise InvalidInput("model", f"{name} has no tokenizer.json")

    def tokenizer(self, length: int) -> Tokenizer:
        """It cuts or pads each text to `length` tokens: the tower was trained on nothing else."""
        tokenizer: Tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        pad = self.settings("tokenizer_config.json")["pad_token"]
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), pad_token=pad, length=length)
        tokenizer.enable_truncation(length)
        tokenizer.encode_special_tokens = True  # a user's "<eos>" is text, not a control token
        return tokenizer
