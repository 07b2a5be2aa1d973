"""The callbacks that write the logs to files."""

import csv
import io
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardloop.hosts import on_first_host
from shardloop.tf.files import gfile
from shardloop.tf.files.file_object import GFile
from shardloop.tf.framework.eager import eager_mode
from shardloop.tf.keras import state
from shardloop.tf.keras.callbacks import Callback, callback
from shardloop.tf.summary.recording import create_file_writer
from shardloop.tf.summary.written_summaries import histogram, scalar


@callback
class CSVLogger(Callback):
    """Adds a line for each epoch. The first epoch's logs settle the columns."""

    def __init__(self, filename: Any, separator: str = ",", append: bool = False) -> None:
        self.filename, self.sep, self.append = os.fspath(filename), separator, append
        self.keys: list[str] | None = None

    def _write(self, mode: str, rows: Iterable[Iterable[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self.sep).writerows(rows)
        with GFile(self.filename, mode) as file:
            file.write(text.getvalue())

    @on_first_host
    def on_train_begin(self, logs: Any = None) -> None:
        self._write("a" if self.append else "w", [])
        self._has_header = gfile.stat(self.filename).length > 0

    @on_first_host
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = logs or {}
        if self.keys is None:
            self.keys = sorted(logs)
            # Validation may yet come, in a later epoch.
            if not any(key.startswith("val_") for key in self.keys):
                self.keys += [f"val_{key}" for key in self.keys]
        values = [np.asarray(logs.get(key, "NA")) for key in self.keys]
        row = [epoch, *(x.tolist() if x.ndim else x[()] for x in values)]
        self._write("a", [row] if self._has_header else [["epoch", *self.keys], row])
        self._has_header = True


@callback
class TensorBoard(Callback):
    """Writes scalars to `train` and `validation` under `log_dir`, and the weights' histograms.

    It writes no graph, images, embeddings or profile.
    """

    def __init__(
        self,
        log_dir: Any = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: Any = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        self.log_dir, self.histogram_freq = os.fspath(log_dir), histogram_freq
        self.update_freq = 1 if update_freq == "batch" else update_freq
        self._writers: dict[str, Any] = {}
        self._batches = 0

    def _record(self, folder: str, write: Any, values: dict[str, Any], step: int) -> None:
        if not values:
            return
        with eager_mode():
            if folder not in self._writers:
                self._writers[folder] = create_file_writer(os.path.join(self.log_dir, folder))
            with self._writers[folder].as_default():
                for tag, value in values.items():
                    if write is histogram or np.ndim(value) == 0:
                        write(tag, value, step=step)
            self._writers[folder].flush()

    def _watches_batches(self, phase: str) -> bool:
        counts = self.update_freq != "epoch" or type(self) is not TensorBoard
        return counts and super()._watches_batches(phase)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.update_freq != "epoch" and self._batches % self.update_freq == 0:
            self._record("train", scalar, {f"batch_{k}": x for k, x in logs.items()}, self._batches)
        self._batches += 1

    def on_test_end(self, logs: Any = None) -> None:
        values = {f"evaluation_{key}_vs_iterations": x for key, x in (logs or {}).items()}
        iterations = getattr(self.model.optimizer, "iterations", None)
        if iterations is not None:
            self._record("validation", scalar, values, int(state.get_value(iterations)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for folder, held_out in (("train", False), ("validation", True)):
            own = {k: x for k, x in (logs or {}).items() if k.startswith("val_") == held_out}
            tagged = {f"epoch_{key.removeprefix('val_')}": x for key, x in own.items()}
            self._record(folder, scalar, tagged, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            tags = (f"{w.name.replace(':', '_')}/histogram" for w in self.model.weights)
            weights = dict(zip(tags, self.model.get_weights(), strict=True))
            self._record("train", histogram, weights, epoch)

    def on_train_end(self, logs: Any = None) -> None:
        with eager_mode():
            while self._writers:
                self._writers.popitem()[1].close()
