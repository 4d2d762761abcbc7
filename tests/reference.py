"""The model's equations in float64 NumPy, one token at a time. It shares no code with the package."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp, softmax

END = 1


class Turn(NamedTuple):
    tokens: int
    reconstruction: float
    kl: float
    bag_of_words: float
    log_ratio: float  # log q(z) - log p(z)
    kl_by_dimension: np.ndarray
    label_nats: float = 0.0  # -log p(labels | context)
    proposal_nats: float = 0.0  # -log q(labels | context, reply)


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


def shares(rnn, x, h):
    """Of the input and of the state in a cell's gates and candidate, after any rounds of the Mogrifier."""
    if "input" in rnn:
        return affine(rnn["input"], x), h @ rnn["recurrent"]
    for number, name in enumerate(sorted(name for name in rnn if name.startswith("gate_")), 1):
        x, h = (2 * expit(h @ rnn[name]) * x, h) if number % 2 else (x, 2 * expit(x @ rnn[name]) * h)
    return x @ rnn["input_kernel"] + rnn["input_bias"], h @ rnn["recurrent"]


class Normal(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    def draw(self, noise):
        return self.mean + np.sqrt(self.variance) * noise[: len(self.mean)]

    def log_density(self, z):
        return -0.5 * np.sum(np.log(2 * np.pi * self.variance) + (z - self.mean) ** 2 / self.variance)

    def kl(self, p):
        return 0.5 * (np.log(p.variance / self.variance) + (self.variance + (self.mean - p.mean) ** 2) / p.variance - 1)


class Steps(NamedTuple):
    heights: np.ndarray  # [dimensions, pieces]

    @property
    def masses(self):
        return self.heights / self.heights.sum(axis=1, keepdims=True)

    def draw(self, noise):
        edges = np.linspace(-1, 1, self.heights.shape[1] + 1)
        pairs = zip(stats.norm.cdf(noise), self.masses, strict=True)
        return np.array([np.interp(uniform, np.r_[0, np.cumsum(masses)], edges) for uniform, masses in pairs])

    def log_density(self, z):
        pieces = self.heights.shape[1]
        return np.log(self.masses[np.arange(len(z)), ((z + 1) * pieces / 2).astype(int)] * pieces / 2).sum()

    def kl(self, p):
        return stats.entropy(self.masses, p.masses, axis=1)


class Both(NamedTuple):
    normal: Normal
    steps: Steps

    def draw(self, noise):
        return np.r_[self.normal.draw(noise), self.steps.draw(noise[len(self.normal.mean) :])]

    def log_density(self, z):
        size = len(self.normal.mean)
        return self.normal.log_density(z[:size]) + self.steps.log_density(z[size:])

    def kl(self, p):
        return np.r_[self.normal.kl(p.normal), self.steps.kl(p.steps)]


class Mixed(NamedTuple):
    weights: np.ndarray
    normals: list

    def log_density(self, z):
        return logsumexp([each.log_density(z) for each in self.normals], b=self.weights)


def run_gru(layers, name, inputs, state):
    """The last state of each layer of a stack, side by side, and the top layer's states."""
    rnns, finals = [layers[key] for key in sorted(layers) if key.startswith(name)], []
    for rnn, h in zip(rnns, np.split(state, len(rnns)), strict=True):
        inputs = [h := gru(affine(rnn["input"], x), h @ rnn["recurrent"], h) for x in inputs]
        finals.append(h)
    return np.concatenate(finals), inputs


def as_float64(tree):
    return {k: as_float64(v) for k, v in tree.items()} if isinstance(tree, dict) else np.asarray(tree, np.float64)


class Reference:
    def __init__(self, config, params):
        self.config, self.p = config, as_float64(params)

    def encode(self, words, pooled=False):
        found, zeros = [], np.zeros(self.config.encoder_layers * self.config.encoder_size)
        for name, ordered in (("forward", words), ("backward", words[::-1])):
            if name in self.p["encoder"]:
                final, states = run_gru(self.p["encoder"], name, self.p["embedding"][[*ordered, END]], zeros)
                found.append(np.max(states, axis=0) if pooled else final)
        return np.concatenate(found)

    def context_after(self, turns, g=(), is_dropped=lambda n: False, background=()):
        """With VHCR's g at its end. The turn that opens a dialogue holds its background, and is number -1."""
        config, p = self.config, self.p["context"]
        c = np.zeros(config.context_layers * config.context_size)
        c = np.tanh(affine(self.p["conversation"]["bridge"], g)) if len(g) else c
        for n, words in enumerate([background, *turns], -1) if config.score_first_turn else enumerate(turns):
            u = self.p["dropped_turn"] if is_dropped(n) else self.encode(words)
            u = np.tanh(affine(p["projection"], u)) if config.context_projection else u
            c, _ = run_gru(p, "rnn", [np.r_[u, g]], c)
        return np.r_[c, g]

    def conversation(self, turns):
        """q(g | turns)."""
        p, encoded, zeros = self.p["conversation"], list(map(self.encode, turns)), np.zeros(self.config.context_size)
        ways = (("forward", encoded), ("backward", encoded[::-1]))
        return self.head("conversation", np.concatenate([run_gru(p["encoder"], *way, zeros)[0] for way in ways]))

    def head(self, name, y, prior=None):
        config, p = self.config, self.p[name]
        for layer in filter(p.__contains__, ("first", "second")):
            y = np.tanh(affine(p[layer], y))
        normal = steps = None
        if "moments" in p:
            mean, raw = np.split(affine(p["moments"], y), 2)
            normal = Normal(mean, config.variance_scale * np.logaddexp(0, raw) + 1e-6)
        if "weights" in p:
            parts = (np.split(each, config.prior_components) for each in normal)
            return Mixed(softmax(affine(p["weights"], y)), list(map(Normal, *parts)))
        if "heights" in p:
            raw = affine(p["heights"], y).reshape(-1, config.latent_pieces)
            bounded = np.exp(np.tanh(raw / 10) / 2) if name == "prior" else (raw + np.hypot(raw, 1)) ** 2
            steps = Steps(np.exp(raw) if config.piecewise_heights == "free" else bounded)
        if "own_share" in p:
            gamma = np.abs(1 - np.abs(p["own_share"]))[:, None]  # for weights within 2 of zero
            steps = Steps(gamma * getattr(prior, "steps", prior).heights + (1 - gamma) * steps.heights)
        return Both(normal, steps) if normal and steps else normal or steps

    def attend(self, hidden, written, history):
        """What is added to the features, the softmax's share, and the probability of copying each token."""
        p, embedding, window = self.p["attention"], self.p["embedding"], self.config.attention_tokens
        recent = [*[END] * window, *(token for words in history for token in [*words, END])][-window:]
        queries = affine(p["queries"], hidden).reshape(2, 2, -1) / np.sqrt(embedding.shape[1])
        if "induction" in p:
            queries[:, 1] += p["induction"].reshape(2, -1) * written / np.sqrt(embedding.shape[1])
        by_age, scores = affine(p["ages"], hidden).reshape(2, 4), np.full((2, window + 1), -np.inf)
        for place, token in enumerate(recent):
            if token != END:
                before = queries[:, 1] @ embedding[recent[place - 1]] if place else 0
                own = queries[:, 0] @ embedding[token] + p["token_bias"][token] + p["place_bias"][place]
                scores[:, place] = own + before + by_age[:, min(recent[place:].count(END), 4) - 1]
        scores[:, -1] = 5
        reading, pointing = softmax(scores, axis=1)
        copied = np.bincount(recent, pointing[:-1], len(embedding))
        return affine(p["read"], reading[:-1] @ embedding[recent]), pointing[-1], copied

    def decode(self, words, d, state=None, history=()):
        """Log-probabilities [len(words) + 1, vocabulary] of what follows each prefix, and the last state."""
        config, p, size = self.config, self.p["decoder"], self.config.decoder_size
        state, *upper = np.split(np.tanh(affine(p["bridge"], d)) if state is None else state, config.decoder_layers)
        mode, rows, cell = config.conditioning if d is not None else None, [], gru if config.decoder == "gru" else lstm
        for x in [np.zeros(config.embedding_size), *self.p["embedding"][words]]:
            (given, own), seen = shares(p["rnn"], x, state[:size]), []
            if mode == "every_step":
                given = given + affine(p["condition_to_cell"], d)
            if mode == "gated":
                seen = [expit(given[-len(d) :] + own[-len(d) :] + affine(p["condition_to_cell"], d)) * d]
                given, own = given[: -len(d)], own[: -len(d)]
                given[-size:] += seen[0] @ p["rnn"]["selected"]
            state = cell(given, own, state)
            hidden = state[:size]
            for layer, before in enumerate(upper):
                upper[layer] = cell(*shares(p[f"upper_{layer}"], hidden, before[:size]), before)
                hidden = hidden + upper[layer][:size]
            features = hidden
            if config.output_layer != "direct":
                features = affine(p["projection"], np.concatenate([hidden, x, *seen]))
                features = features + (affine(p["condition_to_output"], d) if mode == "every_step" else 0)
            if "attention" in self.p:
                read, share, copied = self.attend(hidden, x, history)
                rows.append(np.log(share * np.exp(self.log_softmax(features + read, hidden)) + copied))
            else:
                rows.append(self.log_softmax(features, hidden))
        return np.array(rows), np.concatenate([state, *upper])

    def log_softmax(self, features, hidden):
        alone = self.one_softmax(features)
        if "softmax_mixture" not in self.p:
            return alone
        p, common = self.p["softmax_mixture"], self.config.common_tokens
        offsets = np.split(affine(p["offsets"], hidden), self.config.softmaxes)
        mixed = softmax(affine(p["weights"], hidden)) @ np.exp([self.one_softmax(features + each) for each in offsets])
        if "rare_vector" in self.p:
            mixed[common:] = mixed[common:].sum() * softmax(alone[common:])
        return np.log(mixed)

    def one_softmax(self, features):
        table = self.p["embedding" if self.config.output_layer == "tied" else "output_table"]
        logits, common = table @ features + self.p["output_bias"], self.config.common_tokens
        temperature = self.config.calibration_temperature
        if "rare_vector" not in self.p:
            return log_softmax(logits / temperature)
        first = log_softmax(
            np.r_[logits[:common], self.p["rare_vector"] @ features + self.p["rare_bias"]] / temperature
        )
        return np.r_[first[:-1], first[-1] + log_softmax(logits[common:] / temperature)]

    def nats(self, words, d, state=None, history=()):
        rows, state = self.decode(words, d, state, history)
        return -rows[np.arange(len(rows)), [*words, END]].sum(), state

    def condition(self, history, speaker=0, g=(), is_dropped=lambda n: False, background=()):
        """What the prior reads, before any labels are added."""
        voice = self.p["speaker_table"][speaker] if "speaker_table" in self.p else ()
        return np.r_[self.context_after(history, g, is_dropped, background), voice]

    def label(self, number, head, y):
        """[values] log p(value | context) from the head "prior", or log q(value | context, reply) from "proposal"."""
        p = self.p[f"labels_{number}"]
        return log_softmax(affine(p[head], np.tanh(affine(p[f"{head}_hidden"], y))))

    def score(self, dialogue, noise=None, speakers=None, labels=None, **context):
        """Each scored turn. `noise(n)` gives the standard normal draw for turn n, and `labels[n]` its labels."""
        config, turns = self.config, []
        state = np.zeros(config.decoder_layers * config.decoder_size * (2 if config.decoder == "lstm" else 1))
        for n, words in enumerate(dialogue):
            kl, log_ratio, bag, label_nats = np.zeros(0), 0.0, 0.0, np.zeros(2)
            if config.model == "lm":
                nats, state = self.nats(words, None, state)
            else:
                d = c = plain = self.condition(dialogue[:n], 0 if speakers is None else speakers[n], **context)
                reply = self.encode(words, config.model != "hred" and config.pooled_posterior)
                for number, value in enumerate(() if labels is None else labels[n]):
                    d = c = c + self.p[f"labels_{number}"]["table"][value]
                    heads = (("prior", plain), ("proposal", np.r_[plain, reply]))
                    label_nats -= [self.label(number, *each)[value] for each in heads]
                if config.model != "hred":
                    p = self.head("prior", c)
                    q = self.head("posterior", np.r_[c, reply], p)
                    z = q.draw(noise(n))
                    d, log_ratio = np.r_[c, z], q.log_density(z) - p.log_density(z)
                    kl = np.array([log_ratio]) if isinstance(p, Mixed) else q.kl(p)
                if layers := self.p.get("bag_of_words"):
                    bag = -log_softmax(affine(layers["output"], np.tanh(affine(layers["hidden"], d))))[
                        [*words, END]
                    ].sum()
                nats, _ = self.nats(words, d, history=[context.get("background", ()), *dialogue[:n]])
            if n or config.score_first_turn:
                turns.append(Turn(len(words) + 1, nats, kl.sum(), bag, log_ratio, kl, *label_nats))
        return turns
