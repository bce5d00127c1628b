"""A decoder of one layer in ONNX's text syntax, each of whose parts a test can replace."""

import re
from dataclasses import dataclass, field

import numpy as np
import onnx

from tests.helpers import model, rows_of, weights

WIDTH, HEADS, DEPTH, VOCABULARY, POSITIONS = 16, 2, 8, 50, 400
_CONSTANTS = {
    "words": rows_of(VOCABULARY, WIDTH),
    "places": rows_of(POSITIONS + 2, WIDTH, seed=1),
    **{f"w{name}": weights(WIDTH, WIDTH, seed=n) for n, name in enumerate("qkvo")},
    "head": weights(WIDTH, VOCABULARY),
    "gain": rows_of(DEPTH) / 4 + 1,
    "rates": np.tile(np.float32(100.0 ** -np.linspace(0, 1, DEPTH // 2)), 2),
    "slopes": np.float32([0.25, 0.03125]).reshape(HEADS, 1, 1),
    "buckets": rows_of(32, HEADS, seed=2),
    "sinks": rows_of(HEADS, 1, 1),
    "lowest": np.finfo(np.float32).min,
    "in_heads": [0, 0, HEADS, DEPTH],
    "merged": [0, 0, WIDTH],
    "end": [2**63 - 1],
    **{
        f"{name}s": f(np.outer(np.arange(POSITIONS), [1, 0.3, 0.1, 0.01]), dtype=np.float32)
        for name, f in (("cosine", np.cos), ("sine", np.sin))
    },
}
_NUMBER = re.compile(r"#(\[?)(-?[\d.]+(?:, -?\d+)*)\]?")


def halves(name, depth=DEPTH):
    """The rotary embedding as Llama writes it, from ``{name}0`` to ``{name}1``."""
    return f"""
        {name}a = Slice({name}0, #[0], #[{depth // 2}], #[3])
        {name}b = Slice({name}0, #[{depth // 2}], end, #[3])
        {name}n = Neg({name}b) {name}t = Concat<axis = -1>({name}n, {name}a)
        {name}c = Mul({name}0, cos) {name}s = Mul({name}t, sin) {name}1 = Add({name}c, {name}s)
    """


@dataclass(frozen=True)
class Form:
    """In the text, ``#2``, ``#2.0`` and ``#[2]`` are constants.

    The parts may read the lengths ``past``, ``new`` and ``total``, and the positions: ``own`` is
    [new], ``every`` is [total], and ``distance`` is [new, total].
    """

    entry: str = "x = Gather(words, input_ids)"
    angles: str = "spots = Cast<to = 1>(own)"
    rotation: str = halves("q") + halves("k")
    seen: str = "seen = GreaterOrEqual(distance, #0)"
    scores: str = "s1 = Identity(s0)"
    shares: str = "shares = Softmax(s2)"
    present: str = "PRESENT_KEY = Identity(keys)"
    logits: str = "logits = MatMul(y, head)"
    attention: str = ""
    """If set, it gives ``flat``, ``keys`` and ``values`` from ``q1``, ``k1``, ``v0`` and ``mask``."""
    inputs: str = ""
    cached: bool = True
    constants: dict = field(default_factory=dict)

    def model(self):
        cache = f"float[N, {HEADS}, {{}}, {DEPTH}]"
        pasts = "".join(f", {cache.format('P')} PAST_{part}" for part in ("KEY", "VALUE"))
        presents = "".join(f", {cache.format('A')} PRESENT_{part}" for part in ("KEY", "VALUE"))
        joined = "keys = Concat<axis = 2>(PAST_KEY, k1) values = Concat<axis = 2>(PAST_VALUE, v0)"
        past = "shape = Shape(PAST_KEY) past = Gather(shape, #2)"
        if not self.cached:
            pasts = presents = ""
            joined, past = "keys = Identity(k1) values = Identity(v0)", "past = Identity(#0)"
        split = " ".join(
            f"{n}m = MatMul(x, w{n}) {n}h = Reshape({n}m, in_heads) "
            f"{n}0 = Transpose<perm = [0, 2, 1, 3]>({n}h)"
            for n in "qkv"
        )
        written_out = f"""
            {joined} turned = Transpose<perm = [0, 1, 3, 2]>(keys) s0 = MatMul(q1, turned)
            {self.scores} s2 = Add(s1, mask) {self.shares} mixed = MatMul(shares, values)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed) flat = Reshape(back, merged)
        """
        text = f"""
        (int64[N, T] input_ids{self.inputs}{pasts}) => (float[N, T, {VOCABULARY}] logits{presents}) {{
            {past} sizes = Shape(input_ids) new = Gather(sizes, #1) total = Add(past, new)
            own = Range(past, total, #1) every = Range(#0, total, #1)
            column = Unsqueeze(own, #[1]) distance = Sub(column, every)
            {self.entry} {split} {self.angles}
            tall = Unsqueeze(spots, #[1]) angles = Mul(tall, rates)
            cos = Cos(angles) sin = Sin(angles) {self.rotation}
            {self.seen} mask = Where(seen, #0.0, lowest) {self.attention or written_out}
            out = MatMul(flat, wo) y = Add(x, out) {self.logits}
            {f"{self.present} PRESENT_VALUE = Identity(values)" if self.cached else ""}
        }}"""
        return self._parsed(text)

    def _parsed(self, text):
        constants = _CONSTANTS | self.constants

        def named(match):
            kind = np.float32 if "." in match[2] else np.int64
            value = np.array(match[2].split(", ") if match[1] else match[2]).astype(kind)
            constants[name := f"number{len(constants)}"] = value
            return name

        text = _NUMBER.sub(named, text)
        for stem, name in (("PAST", "past_key_values"), ("PRESENT", "present")):
            for part in ("key", "value"):
                text = text.replace(f"{stem}_{part.upper()}", f"{name}_0_{part}")
        used = set(re.findall(r"\w+", text))
        constants = {name: each for name, each in constants.items() if name in used}
        proto = model(text, 23 if " Attention" in text else 21, **constants)
        graph = proto.graph
        for each in (*graph.input, *graph.output):
            each.name = _dotted(each.name)
        for node in graph.node:
            node.input[:], node.output[:] = (
                [*map(_dotted, node.input)],
                [*map(_dotted, node.output)],
            )
        return proto

    def save(self, folder):
        onnx.save(self.model(), folder / "model.onnx")
        return folder


def _dotted(name):
    return name.replace("_0_", ".0.")
