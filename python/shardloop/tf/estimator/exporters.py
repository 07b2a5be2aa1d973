"""The exporters that `train_and_evaluate` calls after each evaluation."""

import os
import posixpath
from collections.abc import Callable
from typing import Any

from shardloop.exports import export
from shardloop.hosts import on_first_host
from shardloop.tf.estimator.estimator import Estimator
from shardloop.tf.estimator.exporting import versions_in
from shardloop.tf.estimator.functions import fn_args
from shardloop.tf.estimator.training import Exporter
from shardloop.tf.files import gfile
from shardloop.tf.summary.writer import EventIterator


class _ModelExporter(Exporter):
    """Exports when `_is_due`, and then removes all but the newest `exports_to_keep`."""

    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        if exports_to_keep is not None and exports_to_keep <= 0:
            raise ValueError("`exports_to_keep`, if provided, must be a positive number")
        self._name, self._exports_to_keep = name, exports_to_keep
        self._arguments = serving_input_receiver_fn, assets_extra, as_text

    @property
    def name(self) -> str:
        return self._name

    def _is_due(self, estimator: Estimator, folder: str, result: Any, final: bool) -> bool:
        return True

    @on_first_host
    def export(
        self,
        estimator: Estimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: dict[str, Any],
        is_the_final_export: bool,
    ) -> bytes | None:
        folder = os.fsdecode(export_path)
        if not self._is_due(estimator, folder, eval_result, is_the_final_export):
            return None
        made = estimator.export_saved_model(folder, *self._arguments, checkpoint_path)
        if self._exports_to_keep is not None:
            for version in versions_in(folder)[: -self._exports_to_keep]:
                gfile.rmtree(posixpath.join(folder, str(version)))
        return made


@export("estimator.LatestExporter")
class LatestExporter(_ModelExporter):
    """Exports after every evaluation."""


@export("estimator.FinalExporter")
class FinalExporter(_ModelExporter):
    """Exports once, when training has reached its last step."""

    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: Any,
        assets_extra: Any = None,
        as_text: bool = False,
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, None)

    def _is_due(self, estimator: Estimator, folder: str, result: Any, final: bool) -> bool:
        return final


def _has_smaller_loss(best_eval_result: Any, current_eval_result: Any) -> bool:
    if not all(result and "loss" in result for result in (best_eval_result, current_eval_result)):
        raise ValueError("a result cannot be empty or have no loss; give a compare_fn")
    return bool(current_eval_result["loss"] < best_eval_result["loss"])


@export("estimator.BestExporter")
class BestExporter(_ModelExporter):
    """Exports whenever a result is the best so far. Earlier runs' come from their event files."""

    def __init__(
        self,
        name: str = "best_exporter",
        serving_input_receiver_fn: Any = None,
        event_file_pattern: str | None = "eval/*.tfevents.*",
        compare_fn: Callable[..., Any] = _has_smaller_loss,
        assets_extra: Any = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        if compare_fn is None or set(fn_args(compare_fn)) != set(fn_args(_has_smaller_loss)):
            raise ValueError("compare_fn must take best_eval_result and current_eval_result alone")
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, exports_to_keep)
        self._pattern, self._compare = event_file_pattern, compare_fn
        self._model_dir: str | None = None
        self._best: Any = None

    def _improves(self, result: Any) -> bool:
        """Notes the result, if so."""
        better = self._best is None or bool(
            self._compare(best_eval_result=self._best, current_eval_result=result)
        )
        self._best = result if better else self._best
        return better

    def _recall(self, model_dir: str, step: Any) -> None:
        self._model_dir, self._best = model_dir, None
        for path in gfile.glob(posixpath.join(model_dir, self._pattern)) if self._pattern else []:
            for event in EventIterator(path):
                values = event.summary.value
                result = {v.tag: v.simple_value for v in values if v.HasField("simple_value")}
                # The evaluation that is being judged has been written already.
                if result and event.step != step:
                    self._improves(result)

    def _is_due(self, estimator: Estimator, folder: str, result: Any, final: bool) -> bool:
        if self._model_dir != estimator.model_dir:
            self._recall(estimator.model_dir, result.get("global_step"))
        return self._improves(result) or not versions_in(folder)
