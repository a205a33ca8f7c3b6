"""Models whose replies show what they were asked. Release 0.1.0 wrote fixtures with these."""

from lookhere import Answer, AttentionMap, Caption, ImageKey, ModelInfo, Receipt, Reply, load_image

POLICIES = ("self-attending", "unlimited", "limited", "additive", "tapered")
STEERING = ("region_map", "sharpen", "carry", "damping")
DECODING = ("max_tokens", "min_tokens", "beams", "prefix", "repeat_penalty", "list_penalty")


def receipt(image):
    return Receipt(ImageKey.of(image), load_image(image).size)


class Echo:
    def info(self):
        return ModelInfo("echo", "base", (2, 2), policies=POLICIES, default_policy="tapered-4")

    def caption(self, image, targets):
        return Reply([Caption(self.text(target), -1) for target in targets], receipt(image))

    def text(self, target):
        said = [type(region).__name__ for region in target.regions]
        if said:
            said += [target.policy or self.info().default_policy]
            said += [getattr(target.steering, name) for name in STEERING]
        said += [getattr(target.decoding, name) for name in DECODING]
        return " ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in said)

    def nearest_words(self, words, count):
        return {word: [] for word in words}


class EchoAnswerer:
    def info(self):
        return ModelInfo("echo", "answers", (2, 2), levels=("word", "phrase", "question"))

    def answer(self, image, questions):
        attention = dict.fromkeys(self.info().levels, AttentionMap([[1, 0], [0, 0]]))
        return Reply([Answer("red", 0.5, attention) for _ in questions], receipt(image))
