"""The rows that are compared with other inference engines, and those engines."""

from dataclasses import dataclass

PRECISIONS = ("f32", "bf16", "int8")
ENCODERS = {
    "BERT-base": "google-bert/bert-base-cased",
    "ALBERT-base": "albert/albert-base-v2",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
}
RUNTIMES = {
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "ctranslate2": "CTranslate2",
    "pytorch": "PyTorch",
}
PEERS = (
    *("openvino-f32", "onnxruntime-f32", "ctranslate2-f32"),
    *("openvino-bf16", "pytorch-bf16"),
    *("openvino-int8", "onnxruntime-int8", "ctranslate2-int8"),
)
# On a CPU that has bf16 instructions, this is what OpenVINO does unasked.
OPENVINO_DEFAULTS = "openvino-bf16"


def precision_of(peer: str) -> str:
    return peer.partition("-")[2]


@dataclass(frozen=True)
class PeerRow:
    encoder: str
    texts: int
    lengths: tuple[int, int] | None
    """The fewest and the most tokens in a text, or None for EventStoryLine's own relations."""
    one_thread: bool
    one_at_a_time: bool = False
    """Each text is sent when the one before has been answered."""
    runs: int = 5
    task: str = "direction"

    @property
    def peers(self) -> list[str]:
        """CTranslate2 has no converter for ALBERT."""
        return [peer for peer in PEERS if not (peer.startswith("ctranslate2") and self.encoder == "ALBERT-base")]


PEER_ROWS = {
    "peers-bert": PeerRow("BERT-base", 200, None, one_thread=True, runs=3),
    "peers-bert-512": PeerRow("BERT-base", 2, (512, 512), one_thread=False),
    "peers-albert": PeerRow("ALBERT-base", 12, (16, 256), one_thread=False),
    "peers-minilm-short": PeerRow("MiniLM", 2000, (8, 12), one_thread=False, runs=3),
    "peers-minilm-long": PeerRow("MiniLM", 8, (256, 512), one_thread=True),
    "peers-spans": PeerRow("BERT-base", 60, (12, 48), one_thread=False, task="spans"),
    "peers-pairs": PeerRow("BERT-base", 12, (60, 260), one_thread=False, task="pairs"),
    "peers-bert-single": PeerRow("BERT-base", 16, None, one_thread=False, one_at_a_time=True),
    "peers-albert-single": PeerRow("ALBERT-base", 12, (8, 32), one_thread=True, one_at_a_time=True),
    "peers-minilm-single": PeerRow("MiniLM", 50, None, one_thread=True, one_at_a_time=True),
}
