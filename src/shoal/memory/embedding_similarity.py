import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
THRESHOLD = 0.55
"""The least cosine of near texts. docs/internals/measurements.md has its calibration."""
_FILE = "vectors-1.db"
_WIDTH, _MOST_TOKENS, _ROWS_AT_ONCE = 384, 128, 500
_SCALE = 127
"""Vectors are rounded to bytes. Their products are then exact, so no answer depends on how texts were batched."""


class EmbeddingSimilarity:
    """Tells which descriptions are near each other, by a small embedding model. It needs the `embed` extra."""

    def __init__(self, folder: Path, places: int) -> None:
        # Its own builds report to their maker unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self._path = folder / _FILE
        self._tokenizer = Tokenizer.from_file(_fetch("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The cores are for the agents' commands.
        self._model = onnxruntime.InferenceSession(
            _fetch("onnx/model_quantized.onnx"), options, providers=["CPUExecutionProvider"]
        )
        self._vectors = numpy.zeros((places, _WIDTH), numpy.float32)

    def put(self, texts: Mapping[int, str]) -> None:
        with closing(sqlite3.connect(self._path, timeout=120)) as cache, cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (text TEXT PRIMARY KEY, vector BLOB NOT NULL)")
            new: dict[str, bytes] = {}
            for place, text in texts.items():
                stored = cache.execute("SELECT vector FROM vectors WHERE text = ?", [text]).fetchone()
                if not stored and text not in new:
                    new[text] = self._embed(text).tobytes()
                self._vectors[place] = numpy.frombuffer(stored[0] if stored else new[text], numpy.int8)
            cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new.items())

    def near(self, places: Sequence[int]) -> list[int]:
        found = []
        for start in range(0, len(places), _ROWS_AT_ONCE):
            products = self._vectors[list(places[start : start + _ROWS_AT_ONCE])] @ self._vectors.T
            rows = numpy.packbits(products >= THRESHOLD * _SCALE**2, axis=1, bitorder="little")
            found += [int.from_bytes(row.tobytes(), "little") for row in rows]
        return found

    def cosine(self, one: str, other: str) -> float:
        return float(self._embed(one).astype(float) @ self._embed(other)) / _SCALE**2

    def _embed(self, text: str) -> Any:
        """One text's vector. There are no batches, because this model's rounding depends on the rest of a batch."""
        ids = numpy.array([self._tokenizer.encode(text).ids], numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        mean = self._model.run(None, inputs)[0][0].mean(axis=0)
        return numpy.rint(mean / numpy.linalg.norm(mean) * _SCALE).astype(numpy.int8)


def _fetch(name: str) -> str:
    cached = try_to_load_from_cache(MODEL, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(MODEL, name))
