"""A lifecycle node whose transitions are plain methods that raise on failure."""

from collections.abc import Callable
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from fewshot3d_ros.log import format_log_message


class ManagedNode(LifecycleNode):
    """A transition that raises logs the error, fails, and leaves `state` unchanged."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.state = "unconfigured"
        """The label of the primary lifecycle state."""
        self._autostart_error: Exception | None = None
        self._is_autostarting = False
        # For a transition id that is invalid in the current state, rclpy raises RCLError out of the executor.
        service = next(service for service in self.services if service.srv_type is ChangeState)
        change_state = service.callback

        def change_state_if_valid(request: ChangeState.Request, response: ChangeState.Response) -> Any:
            try:
                return change_state(request, response)
            except RuntimeError:  # the public base class of RCLError
                self.get_logger().warning(f"Transition {request.transition.id} is invalid in the state {self.state}")
                return ChangeState.Response(success=False)

        service.callback = change_state_if_valid

    def configure(self) -> None: ...

    def activate(self) -> None: ...

    def deactivate(self) -> None:
        """The shutdown transition calls this and `cleanup` from any state."""

    def cleanup(self) -> None: ...

    def configure_and_activate(self) -> None:
        """Run both transitions, and raise the error of the first that fails."""
        self._is_autostarting = True
        for trigger in (self.trigger_configure, self.trigger_activate):
            trigger()
            if self._autostart_error is not None:
                raise self._autostart_error
        self._is_autostarting = False

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("inactive", self.configure)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("active", self.activate)

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("inactive", self.deactivate)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self._run_transition("unconfigured", self.cleanup)

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.state = "finalized"  # the state machine ends there after a failure too
        return self._run_transition("finalized", self.deactivate, self.cleanup)

    def _run_transition(self, goal_state: str, *steps: Callable[[], None]) -> TransitionCallbackReturn:
        for step in steps:
            try:
                step()
            except Exception as error:
                if self._is_autostarting:
                    self._autostart_error = error
                else:
                    self.get_logger().error(format_log_message(f"Cannot {step.__name__}: {error}", error))
                return TransitionCallbackReturn.FAILURE
        self.state = goal_state
        return TransitionCallbackReturn.SUCCESS
