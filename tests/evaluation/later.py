"""`Echo` as a later release might serve it: with an adapter, more abilities and other defaults."""

from dataclasses import replace

from lookhere import Decoding, Steering
from lookhere.results import Span
from tests.evaluation.echo import POLICIES, Echo


class Later(Echo):
    def info(self):
        return replace(
            super().info(),
            name="moved",
            revision="base+namer.1",
            policies=(*POLICIES, "named"),
            default_policy="named",
            steering=Steering(carry=0, sharpen=5),
            decoding=Decoding(max_tokens=9, repeat_penalty=1),
            abilities=("names", "in-order"),
        )

    def caption(self, image, targets):
        reply = super().caption(image, targets)
        pairs = zip(reply.results, targets, strict=True)
        return replace(reply, results=[self.named(*pair) for pair in pairs])

    def named(self, caption, target):
        """Everything is a dog, but for a ball under zoom. The rest of the text is `Echo`'s."""
        if target.policy != "named" or not target.thing:
            return replace(caption, text="a dog by a cat") if target.in_order else caption
        name = "ball" if target.zoom else "dog"
        return replace(
            caption,
            text=f"a {name} in {caption.text}",
            name=name,
            name_confidence=0.75,
            spans=(Span(0, 0, len(f"a {name}"), name),),
        )


class Refitted(Later):
    def info(self):
        return replace(super().info(), revision="base+namer.2")
