"""Execution of the teaching services' requests on the model."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from visualization_msgs.msg import Marker

from fewshot3d_core import NONE, BankError, FewShot3D, Frame
from fewshot3d_ros.conversions import build_box_message, build_stamp_message, read_box
from fewshot3d_ros.msg import Support
from fewshot3d_ros.outputs.markers import build_selection_markers
from fewshot3d_ros.pipeline import Pipeline
from fewshot3d_ros.srv import AddSupport, ConfigureClass, ListSupports, RemoveSupport
from fewshot3d_ros.teaching.prompts import Prompt, PromptedFrame
from fewshot3d_ros.teaching.views import check_views_request, iter_new_views

UNCHANGED_MIN_SCORE = -1.0
"""The default of `min_score` in ConfigureClass.srv."""


class SupportRequestHandler:
    """Each method blocks until the bank is written, and raises ValueError for an invalid request."""

    def __init__(
        self,
        get_model: Callable[[], FewShot3D],
        show_selection: Callable[[Callable[[], list[Marker]]], None],
        on_bank_change: Callable[[], None],
    ) -> None:
        """`get_model` raises ValueError in a lifecycle state without a model."""
        self._get_model, self._show_selection, self._on_bank_change = get_model, show_selection, on_bank_change
        self._store_lock = threading.Lock()

    def add_support(
        self, request: AddSupport.Request, prompted: PromptedFrame, pipeline: Pipeline
    ) -> AddSupport.Response:
        """Select the object in `prompted`, and store it unless `request.dry_run`."""
        class_name, decoded = self._get_model().check_support(request.class_name, request.negative), prompted.decoded
        check_views_request(request, class_name, pipeline.get_settings())
        try:
            selection = self._get_model().select(prompted.frame, **prompted.prompt)
        except ValueError as error:
            hint = ". Only points in the workspace and in range count" if prompted.is_cropped else ""
            raise ValueError(f"{error}{hint}") from error
        box = selection.box.transformed(prompted.output_from_prompt)
        response = AddSupport.Response(success=True, header=decoded.header, box=build_box_message(box))
        self._count_shots(class_name, response)
        if not request.dry_run:
            prompt: Prompt = prompted.prompt if "box" in prompted.prompt else {"mask": selection.mask}
            self._store_support(class_name, prompted.frame, prompt, request.negative, response)
        xyz = decoded.frame.posed_xyz()[selection.mask]
        self._show_selection(partial(build_selection_markers, decoded.header, box, xyz))

        verb, size = "Would take" if request.dry_run else "Took", " x ".join(f"{length:.2f}" for length in box.size)
        role = ("not " if request.negative else "") + (f"'{class_name}'" if class_name else "any class")
        response.message = f"{verb} an object of {size} m as {role}"
        if decoded.color_error:
            response.message += f", without color: {decoded.color_error}"
        return response

    def add_further_views(
        self, request: AddSupport.Request, prompted: PromptedFrame, pipeline: Pipeline, response: AddSupport.Response
    ) -> AddSupport.Response:
        """Extend the `response` of `add_support`. One view is stored, so an error is reported without failing."""
        cause = ""
        try:
            class_name = self._get_model().check_support(request.class_name)
            for frame, box in iter_new_views(pipeline, class_name, prompted.decoded.frame, read_box(response.box)):
                if response.support_ids[0] not in {support.id for support in self._get_model().list_supports()}:
                    raise ValueError("the first view has been removed from the bank")
                self._store_support(class_name, frame, {"box": box}, False, response)
                if len(response.support_ids) == request.views:
                    break
        except (ValueError, BankError, RuntimeError) as error:
            cause = f": {error}"
        response.message += f". Kept {len(response.support_ids)} of {request.views} views{cause}"
        return response

    def remove_support(self, request: RemoveSupport.Request) -> RemoveSupport.Response:
        if bool(request.class_name) == bool(request.support_id):
            raise ValueError("give exactly one of class_name and support_id")
        if request.class_name:
            removed_count = self._get_model().remove_class(request.class_name)
        else:
            removed_count = self._get_model().remove_support(request.support_id)
        self._on_bank_change()
        message = f"Removed '{request.class_name or request.support_id}': {removed_count} example(s)"
        return RemoveSupport.Response(success=True, message=message, removed=removed_count)

    def configure_class(self, request: ConfigureClass.Request) -> ConfigureClass.Response:
        changes: dict[str, Any] = {"match": request.match} if request.match else {}
        if request.min_score != UNCHANGED_MIN_SCORE:
            if request.clear_min_score:
                raise ValueError(f"clear_min_score cannot be combined with min_score={request.min_score:g}")
            changes["min_score"] = request.min_score
        elif request.clear_min_score:
            changes["min_score"] = None
        settings = self._get_model().configure_class(request.class_name, **changes)
        if changes:
            self._on_bank_change()
        min_score = "the node's min_score" if settings.min_score is None else f"min_score {settings.min_score:g}"
        message = f"'{request.class_name}' has match '{settings.match}' and {min_score}"
        return ConfigureClass.Response(success=True, message=message)

    def list_supports(self) -> ListSupports.Response:
        supports = [
            Support(
                id=s.id, class_name=s.class_name, label=s.label, negative=s.negative, added=build_stamp_message(s.added)
            )
            for s in self._get_model().list_supports()
        ]
        return ListSupports.Response(supports=supports)

    def _store_support(
        self, class_name: str, frame: Frame, prompt: Prompt, negative: bool, response: AddSupport.Response
    ) -> None:
        """Store one example, and update `support_ids`, `label` and `shots` of `response`."""
        with self._store_lock:
            support = self._get_model().add_support(class_name, frame, negative=negative, **prompt)
        response.support_ids.append(support.id)
        response.label, response.shots = support.label, response.shots + (not negative)
        self._on_bank_change()

    def _count_shots(self, class_name: str, response: AddSupport.Response) -> None:
        """Set `label` and `shots` before storing, so that a failure to read the bank leaves it unchanged."""
        supports = [support for support in self._get_model().list_supports() if support.class_name == class_name]
        response.label = supports[0].label if supports else NONE
        response.shots = sum(not support.negative for support in supports)
