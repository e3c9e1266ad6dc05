"""The rows that tools/compare measures, and their targets."""

from dataclasses import dataclass, replace
from typing import Optional

from bench.comparison.loads import Load


@dataclass(frozen=True)
class PeerRow:
    """A load that is timed on shardwell and on llama.cpp.

    With `has_share`, shardwell's rate is also given as a share of the machine's limit.
    """

    key: str
    title: str
    load: Load
    # The goal for our rate divided by the peer's. A row without one is only for the chart.
    target: Optional[float]
    # Our --quantization, which also says which of the peer's GGUF files it is compared with.
    quantization: Optional[str] = None
    has_share: bool = False
    # A lighter load that picks the peer's setting. Otherwise the first round does.
    screening: Optional[Load] = None
    is_large: bool = False  # Whether it times --large-model instead of --model.


@dataclass(frozen=True)
class ScaleRow:
    """Two sizes of one load. Time should grow no faster between them than arithmetic does."""

    key: str
    title: str
    small: Load
    large: Load


@dataclass(frozen=True)
class DummyRow:
    """A load on dummy weights of a published model's shape."""

    key: str
    title: str
    load: Load
    target: float  # The goal, as a share of the machine's memory bandwidth or FMA peak.

    @property
    def model(self) -> str:
        """The model's name in DUMMY_MODELS."""
        return self.key.split("-")[0]


def decode(streams: int) -> Load:
    return Load(streams, 4, 128 if streams == 1 else 64)


def prefill(tokens: int) -> Load:
    return Load(1, tokens, 1, repeats=2 if tokens < 1000 else 1)


def depth(tokens: int) -> Load:
    """Returns one stream's decoding after a cached prompt of this length."""
    return Load(1, tokens, 64, cached=True)


def large(
    key: str, work: str, load: Load, target: float, quantization: Optional[str] = None
) -> PeerRow:
    """Returns a row of --large-model."""
    title = f"Large model{', int4 against Q4_0' if quantization else ''}: {work}"
    return PeerRow(key, title, load, target, quantization, has_share=True, is_large=True)


CHATS = Load(16, 24, 32, system=1024, turns=3)
# A prefill comes before the decoding at its depth, which would leave its prompt in the cache.
PEER_ROWS = [
    PeerRow("decode-1", "Decode, one stream", decode(1), 1.3, has_share=True),
    PeerRow("int8", "Decode, one stream, int8 against Q8_0", decode(1), 1.4, "int8"),
    PeerRow("decode-2", "Decode, 2 streams", decode(2), None),
    PeerRow("decode-4", "Decode, 4 streams", decode(4), 2.0),
    PeerRow("decode-8", "Decode, 8 streams", decode(8), None),
    PeerRow("decode-16", "Decode, 16 streams", decode(16), 2.8, has_share=True),
    PeerRow("prefill-512", "Prefill, 512 tokens", prefill(512), 2.2, has_share=True),
    PeerRow("prefill-4096", "Prefill, 4,096 tokens", prefill(4096), 3.0, has_share=True),
    PeerRow("depth-4096", "Decode at a depth of 4,096", depth(4096), 1.7),
    PeerRow(
        "chats",
        "16 chats that share a system prompt of 1,024 tokens",
        CHATS,
        2.5,
        screening=replace(CHATS, input=8, output=12, turns=1),
    ),
    large("large-1", "decode, one stream", Load(1, 4, 48), 1.15),
    large("large-16", "decode, 16 streams", decode(16), 2.0),
    large("large-prefill", "prefill, 512 tokens", Load(1, 512, 1), 1.9),
    large("int4-1", "decode, one stream", decode(1), 1.1, "int4"),
    large("int4-16", "decode, 16 streams", decode(16), 2.0, "int4"),
    large("int4-prefill", "prefill, 512 tokens", Load(1, 512, 1), 2.0, "int4"),
]
CHART_KEYS = [f"decode-{streams}" for streams in (1, 2, 4, 8, 16)]
SCALE_ROWS = [
    ScaleRow("scale-prefill", "Prefill, 400 to 4,000 tokens", prefill(400), prefill(4000)),
    ScaleRow("scale-depth", "Decode, at a depth of 400 to 4,000", depth(400), depth(4000)),
    ScaleRow("scale-streams", "Decode, 4 to 40 streams", decode(4), decode(40)),
]
DUMMY_ROWS = [
    DummyRow("1b-decode", "1.2B parameters: decode, one stream", Load(1, 4, 32), 0.85),
    DummyRow("1b-prefill", "1.2B parameters: prefill, 512 tokens", Load(1, 512, 1), 0.7),
    DummyRow("hybrid-decode", "Qwen3.5-0.8B: decode, one stream", Load(1, 4, 32), 0.8),
    DummyRow("hybrid-prefill", "Qwen3.5-0.8B: prefill, 512 tokens", Load(1, 512, 1), 0.55),
    DummyRow("deepseek-decode", "DeepSeek-V3, cut down: decode, one stream", Load(1, 4, 32), 0.75),
    DummyRow("glm5-decode", "GLM-5, cut down: decode, one stream", Load(1, 4, 32), 0.75),
    DummyRow("gptoss-decode", "gpt-oss, cut down: decode, one stream", Load(1, 4, 32), 0.75),
]
IDLE_KEY = "idle"
IDLE_TARGET = 0.01  # The share of a core that an idle server must stay under.
KEYS = [
    *(row.key for row in PEER_ROWS),
    *(row.key for row in SCALE_ROWS),
    *(row.key for row in DUMMY_ROWS),
    IDLE_KEY,
]
