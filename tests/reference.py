"""The model's equations in float64 NumPy, one token at a time. It shares no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

END = 1


class Turn(NamedTuple):
    tokens: int
    reconstruction: float
    kl: float


def affine(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def gru(given, own, h):
    (xr, xu, xn), (hr, hu, hn) = np.split(given, 3), np.split(own, 3)
    update = expit(xu + hu)
    return (1 - update) * h + update * np.tanh(xn + expit(xr + hr) * hn)


def lstm(given, own, state):
    i, f, o, candidate = np.split(given + own, 4)
    memory = expit(f) * np.split(state, 2)[1] + expit(i) * np.tanh(candidate)
    return np.concatenate([expit(o) * np.tanh(memory), memory])


def gaussian_kl(q, p):
    (mq, vq), (mp, vp) = q, p
    return 0.5 * np.sum(np.log(vp / vq) + (vq + (mq - mp) ** 2) / vp - 1)


def as_float64(tree):
    return {k: as_float64(v) for k, v in tree.items()} if isinstance(tree, dict) else np.asarray(tree, np.float64)


class Reference:
    def __init__(self, config, params):
        self.config, self.p = config, as_float64(params)

    def encode(self, words):
        finals = []
        for name, rnn in sorted(self.p["encoder"].items(), reverse=True):
            h = np.zeros(self.config.encoder_size)
            for token in [*(words if name == "forward" else words[::-1]), END]:
                h = gru(affine(rnn["input"], self.p["embedding"][token]), h @ rnn["recurrent"], h)
            finals.append(h)
        return np.concatenate(finals)

    def context_after(self, turns):
        p, c = self.p["context"], np.zeros(self.config.context_size)
        for words in [[], *turns] if self.config.score_first_turn else turns:
            u = self.encode(words)
            u = np.tanh(affine(p["projection"], u)) if self.config.context_projection else u
            c = gru(affine(p["rnn"]["input"], u), c @ p["rnn"]["recurrent"], c)
        return c

    def head(self, name, y):
        p = self.p[name]
        mean, raw = np.split(affine(p["moments"], np.tanh(affine(p["second"], np.tanh(affine(p["first"], y))))), 2)
        return mean, self.config.variance_scale * np.logaddexp(0, raw) + 1e-6

    def decode(self, words, d, state=None):
        """Log-probabilities [len(words) + 1, vocabulary] of what follows each prefix, and the last state."""
        config, p, size = self.config, self.p["decoder"], self.config.decoder_size
        state = np.tanh(affine(p["bridge"], d)) if state is None else state
        mode, rows = config.conditioning if d is not None else None, []
        for x in [np.zeros(config.embedding_size), *self.p["embedding"][words]]:
            given, own, seen = affine(p["rnn"]["input"], x), state[:size] @ p["rnn"]["recurrent"], []
            if mode == "every_step":
                given = given + affine(p["condition_to_cell"], d)
            if mode == "gated":
                seen = [expit(given[-len(d) :] + own[-len(d) :] + affine(p["condition_to_cell"], d)) * d]
                given, own = given[: -len(d)], own[: -len(d)]
                given[-size:] += seen[0] @ p["rnn"]["selected"]
            state = (gru if config.decoder == "gru" else lstm)(given, own, state)
            features = state[:size]
            if config.output_layer != "direct":
                features = affine(p["projection"], np.concatenate([features, x, *seen]))
                features = features + (affine(p["condition_to_output"], d) if mode == "every_step" else 0)
            table = self.p["embedding" if config.output_layer == "tied" else "output_table"]
            logits, common = table @ features + self.p["output_bias"], config.common_tokens
            if "rare_vector" in self.p:
                first = log_softmax(np.r_[logits[:common], self.p["rare_vector"] @ features + self.p["rare_bias"]])
                rows.append(np.r_[first[:-1], first[-1] + log_softmax(logits[common:])])
            else:
                rows.append(log_softmax(logits))
        return np.array(rows), state

    def nats(self, words, d, state=None):
        rows, state = self.decode(words, d, state)
        return -rows[np.arange(len(rows)), [*words, END]].sum(), state

    def score(self, dialogue, noise=None):
        """Each scored turn. `noise(n)` gives the standard normal draw for turn n."""
        config, turns = self.config, []
        state = np.zeros(config.decoder_size * (2 if config.decoder == "lstm" else 1))
        for n, words in enumerate(dialogue):
            kl = 0.0
            if config.model == "lm":
                nats, state = self.nats(words, None, state)
            else:
                d = c = self.context_after(dialogue[:n])
                if config.model == "vhred":
                    mean, variance = q = self.head("posterior", np.concatenate([c, self.encode(words)]))
                    kl = gaussian_kl(q, self.head("prior", c))
                    d = np.concatenate([c, mean + np.sqrt(variance) * noise(n)])
                nats, _ = self.nats(words, d)
            if n or config.score_first_turn:
                turns.append(Turn(len(words) + 1, nats, kl))
        return turns
