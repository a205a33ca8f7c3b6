"""Each equation of the study's two models against plain NumPy, one example at a time."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lookhere_services.models.study.hiecoatt import HieCoAtt
from lookhere_services.models.study.show_attend_tell import END, PAD, START, Forcing, ShowAttendTell


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


class Weights(dict):
    def __init__(self, network):
        super().__init__({key: value.numpy() for key, value in network.state_dict().items()})

    def layer(self, name, x):
        return x @ self[f"{name}.weight"].T + self.get(f"{name}.bias", 0)

    def lstm(self, x, hidden, cell, suffix=""):
        gates = sum(
            self[f"lstm.weight_{kind}{suffix}"] @ value + self[f"lstm.bias_{kind}{suffix}"]
            for kind, value in (("ih", x), ("hh", hidden))
        )
        enter, forget, candidate, leave = np.split(gates, 4)
        cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(candidate)
        return sigmoid(leave) * np.tanh(cell), cell


def randomised(network):
    torch.manual_seed(0)
    network = network.double().eval().requires_grad_(False)
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2) if name.endswith("_var") else tensor.normal_(0, 0.5)
    return network


@pytest.fixture
def captioner():
    return randomised(ShowAttendTell(words=9, channels=5, embedding=4, hidden=6, attention=3))


def told(network, features, words, external=None, strength=0):
    """Each step's attention, gate, context and word probabilities, by teacher forcing."""
    w = Weights(network)
    standard = (features - w["standardise.running_mean"]) / np.sqrt(
        w["standardise.running_var"] + 1e-3
    )
    a = standard * w["scale"] + w["shift"]
    hidden, cell = (np.tanh(w.layer(name, a.mean(0))) for name in ("first_hidden", "first_cell"))
    for word in [START, *words[:-1]]:
        energy = w.layer("score", np.maximum(w.layer("key", a) + w.layer("query", hidden), 0))
        alpha = softmax(energy[:, 0])
        if strength:
            alpha = (1 - strength) * alpha + strength * external
        beta = sigmoid(w.layer("gate", hidden))
        z, embedded = beta * (alpha @ a), w["embed.weight"][word]
        hidden, cell = w.lstm(np.concatenate([embedded, z]), hidden, cell)
        output = embedded + w.layer("from_context", z) + w.layer("from_hidden", hidden)
        yield alpha, beta, z, softmax(w.layer("to_words", output))


@pytest.mark.parametrize("strength", [0, 0.75, 1])
def test_each_step_of_show_attend_and_tell(captioner, strength):
    features, words = torch.randn(1, 4, 5).double(), [5, 3, 8, END]
    external = torch.tensor([[0, 0, 0.75, 0.25]]).double()
    forcing = Forcing(external, torch.tensor([[strength]]))
    scene, state = captioner.look(features)
    expected = told(captioner, features[0].numpy(), words, external[0].numpy(), strength)
    for word, theirs in zip([START, *words], expected, strict=False):
        step = captioner.step(scene, state, torch.tensor([word]), forcing)
        state, chances = step.state, captioner.logits(step.output).softmax(1)
        for ours, value in zip(
            (step.attention, step.gate, step.context, chances), theirs, strict=True
        ):
            assert ours[0].numpy() == pytest.approx(value)


def test_the_loss_covers_words_and_the_end_but_not_padding(captioner):
    features, captions = torch.randn(3, 4, 5).double(), [[4, END], [5, 3, 8, END], [6, 7, END]]
    expected = 0
    for image, words in zip(features.numpy(), captions, strict=True):
        steps = list(told(captioner, image, words))
        expected -= sum(np.log(step[3][word]) for step, word in zip(steps, words, strict=True))
        expected += 0.3 * np.square(1 - sum(step[0] for step in steps)).sum()
    padded = torch.tensor([words + [PAD] * (6 - len(words)) for words in captions])
    loss, right = captioner.loss(features, padded, coverage=0.3)
    assert loss.item() == pytest.approx(expected / 3)
    assert len(right) == 9


def test_running_statistics_keep_95_percent(captioner):
    before, features = captioner.standardise.running_mean.clone(), torch.randn(3, 4, 5).double()
    captioner.train().look(features)
    expected = 0.95 * before + 0.05 * features.mean((0, 1))
    assert captioner.standardise.running_mean.numpy() == pytest.approx(expected.numpy())


def test_forcing_leaves_the_gate_and_the_first_state_alone(captioner):

    from lookhere_services.decoding.rows import Aim, Row
    from lookhere_services.models.study.served import ShowAttendTellStepper

    image, steps, original = torch.randn(4, 5), [], captioner.step
    captioner.step = lambda *given: steps.append((given[1], original(*given))) or steps[-1][1]
    rows = [Row(image, (START,), maps=maps) for maps in ((), (np.array([[1.0, 0], [0, 0]]),))]
    aim = Aim(torch.zeros(2, 1, dtype=torch.long), torch.tensor([[0.0], [1]]))
    ShowAttendTellStepper(captioner, rows).prefill(torch.full((2, 1), START), aim)
    [(first, step)] = steps
    for free, forced in (first.hidden, first.cell, step.gate):
        assert torch.equal(free, forced)
    assert step.attention[1].tolist() == [1, 0, 0, 0]
    assert not torch.allclose(*step.state.hidden)


def coattended(network, features, question):
    w = Weights(network)
    v = np.tanh(w.layer("adapter", features))
    words = np.tanh(w["embed.weight"][question])
    padded = np.pad(words, ((1, 1), (0, 0)))
    windows = [
        [
            np.einsum("oik,ki->o", w[f"grams.{n}.weight"], padded[t + start : t + end])
            + w[f"grams.{n}.bias"]
            for t in range(1, len(words) + 1)
        ]
        for n, (start, end) in enumerate([(0, 1), (0, 2), (-1, 2)])
    ]
    sentence = phrases = np.tanh(np.max(windows, axis=0))
    for layer in ("_l0", "_l1"):
        state, outputs = (np.zeros(4), np.zeros(4)), []
        for x in sentence:
            state = w.lstm(x, *state, layer)
            outputs.append(state[0])
        sentence = np.array(outputs)
    h, on_image, on_words = np.zeros(0), [], []
    for index, q in enumerate((words, phrases, sentence)):
        name = f"levels.{index}"
        c = np.tanh(q @ w.layer(f"{name}.affinity", v).T)
        image, asked = w.layer(f"{name}.image", v), w.layer(f"{name}.question", q)
        on_image.append(softmax(w.layer(f"{name}.image_score", np.tanh(image + c.T @ asked))[:, 0]))
        on_words.append(softmax(w.layer(f"{name}.word_score", np.tanh(asked + c @ image))[:, 0]))
        h = np.tanh(
            w.layer(f"joins.{index}", np.concatenate([on_image[-1] @ v + on_words[-1] @ q, h]))
        )
    assert len(h) == 8
    return w.layer("to_answers", h), np.array(on_image), np.array(on_words)


def test_each_level_of_coattention_whatever_the_padding():
    network = randomised(HieCoAtt(words=9, answers=7, channels=5, width=4))
    features, questions = torch.randn(3, 6, 5).double(), [[3], [2, 8, 5, 1, 4], [7, 6]]
    ours = network(features, torch.tensor([each + [0] * (22 - len(each)) for each in questions]))
    for row, question in enumerate(questions):
        logits, on_image, on_words = coattended(network, features[row].numpy(), question)
        assert ours.logits[row].numpy() == pytest.approx(logits)
        assert ours.on_image[row].numpy() == pytest.approx(on_image)
        assert ours.on_words[row, :, : len(question)].numpy() == pytest.approx(on_words)
        assert not ours.on_words[row, :, len(question) :].any()


def fit(network, loss):
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(120):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    network.eval()


def test_the_captioner_can_overfit():
    torch.manual_seed(0)
    network, features = ShowAttendTell(9, 8, 16, 32, 8, dropout=0.1), torch.randn(4, 6, 8)
    captions = torch.tensor([[3, 4, END], [4, 3, END], [5, END, PAD], [3, 8, END]])
    fit(network, lambda: network.loss(features, captions, 0.005)[0])
    assert network.loss(features, captions, 0)[1].all()


def test_the_answerer_can_overfit_by_image_and_by_question():
    torch.manual_seed(0)
    network, features = HieCoAtt(9, 4, 8, 16, dropout=0.1), torch.randn(2, 6, 8)[[0, 0, 1, 1]]
    questions, answers = torch.tensor([[2, 3], [4, 0]] * 2), torch.arange(4)
    fit(network, lambda: F.cross_entropy(network(features, questions).logits, answers))
    assert network(features, questions).logits.argmax(1).tolist() == [0, 1, 2, 3]
