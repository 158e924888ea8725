"""The teaching services and the RViz click: queueing of requests, and their responses."""

from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from geometry_msgs.msg import PointStamped
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.task import Future

from fewshot3d_ros.compat import NO_SUBSCRIPTION_EVENTS
from fewshot3d_ros.log import format_log_message
from fewshot3d_ros.pipeline import Pipeline
from fewshot3d_ros.srv import AddSupport, ConfigureClass, ListSupports, RemoveSupport
from fewshot3d_ros.teaching.handler import SupportRequestHandler
from fewshot3d_ros.teaching.prompts import PromptReader

Value = TypeVar("Value")

MAX_PENDING_REQUESTS = 32
PROMPT_THREAD_COUNT = 4
SERVICE_QOS = QoSProfile(depth=1000)
"""With the default depth of 10, the middleware drops a burst of requests before the node can refuse them."""


class TeachingServices:
    """Requests change the bank in order of arrival on one thread, while the executor receives frames and transforms.

    The callbacks are coroutines, because rclpy's multi-threaded executor busy-waits on the GIL that inference needs.
    """

    def __init__(self, node: Node, handler: SupportRequestHandler, get_pipeline: Callable[[], Pipeline]) -> None:
        self._node, self._handler, self._get_pipeline = node, handler, get_pipeline
        self._pending_count = 0
        # Prompts are read outside the queue, since tf2 keeps transforms for only 10 s.
        self._prompt_pool = ThreadPoolExecutor(PROMPT_THREAD_COUNT, "prompts")
        self._bank_pool = ThreadPoolExecutor(1, "teaching")
        self._views_pool = ThreadPoolExecutor(MAX_PENDING_REQUESTS, "views")
        group = ReentrantCallbackGroup()
        create_service = partial(node.create_service, qos_profile=SERVICE_QOS, callback_group=group)
        create_service(AddSupport, "add_support", self._on_add_support)
        create_service(RemoveSupport, "remove_support", self._on_remove_support)
        create_service(ConfigureClass, "configure_class", self._on_configure_class)
        create_service(ListSupports, "list_supports", self._on_list_supports)
        on_click: Any = self._on_click  # rclpy awaits a coroutine here too, though its annotation omits that
        node.create_subscription(
            PointStamped, "clicked_point", on_click, 5, callback_group=group, event_callbacks=NO_SUBSCRIPTION_EVENTS
        )

    def close(self) -> None:
        """Cancel the queued requests, and wait for the running ones."""
        pools = (self._bank_pool, self._prompt_pool, self._views_pool)
        for wait in (False, True):
            for pool in pools:
                pool.shutdown(wait, cancel_futures=True)

    async def _on_add_support(self, request: AddSupport.Request, response: AddSupport.Response) -> Any:
        error_prefix = f"Cannot teach '{request.class_name}'"
        return await self._handle_request(partial(self._add_support, request), response, error_prefix)

    async def _on_remove_support(self, request: RemoveSupport.Request, response: RemoveSupport.Response) -> Any:
        remove = partial(self._run_in_pool, self._bank_pool, partial(self._handler.remove_support, request))
        return await self._handle_request(
            remove, response, f"Cannot remove '{request.class_name or request.support_id}'"
        )

    async def _on_configure_class(self, request: ConfigureClass.Request, response: ConfigureClass.Response) -> Any:
        configure = partial(self._run_in_pool, self._bank_pool, partial(self._handler.configure_class, request))
        return await self._handle_request(configure, response, f"Cannot configure '{request.class_name}'")

    async def _on_list_supports(self, _: ListSupports.Request, response: ListSupports.Response) -> Any:
        """The response has no field for a refusal, so the queue limit does not apply."""
        try:
            return await self._run_in_pool(self._bank_pool, self._handler.list_supports)
        except Exception as error:
            self._node.get_logger().error(format_log_message(f"Cannot list the examples: {error}", error))
            return response

    async def _on_click(self, click: PointStamped) -> None:
        if class_name := self._node.get_parameter("teach_class").value:
            self._node.set_parameters([Parameter("teach_class", value="")])
            request = AddSupport.Request(class_name=class_name, points=[click.point])
            request.header.frame_id = click.header.frame_id  # its stamp is the time of the click, not of a frame
            await self._on_add_support(request, AddSupport.Response())

    async def _add_support(self, request: AddSupport.Request) -> AddSupport.Response:
        """The part before the first `await` runs on arrival, and binds the request to its frame."""
        pipeline, handler = self._get_pipeline(), self._handler
        prompted = self._prompt_pool.submit(PromptReader(request, pipeline).read_prompt)
        response = await self._run_in_pool(
            self._bank_pool, lambda: handler.add_support(request, prompted.result(), pipeline)
        )
        if request.views <= 1 or request.dry_run:
            return response
        add_views = partial(handler.add_further_views, request, prompted.result(), pipeline, response)
        return await self._run_in_pool(self._views_pool, add_views)

    async def _handle_request(self, execute: Callable[[], Awaitable[Any]], refusal: Any, error_prefix: str) -> Any:
        """Return the response of `execute`, or `refusal` with the cause if it raises or the queue is full."""
        self._pending_count += 1
        try:
            if self._pending_count > MAX_PENDING_REQUESTS:
                raise ValueError(f"the queue is full, with {MAX_PENDING_REQUESTS} pending requests; retry later")
            response = await execute()
        except Exception as error:
            refusal.message = f"{error_prefix}: {error}"
            self._node.get_logger().warning(format_log_message(refusal.message, error))
            return refusal
        finally:
            self._pending_count -= 1
        self._node.get_logger().info(format_log_message(response.message))
        return response

    async def _run_in_pool(self, pool: ThreadPoolExecutor, function: Callable[[], Value]) -> Value:
        """Run `function` in `pool`, and suspend the calling coroutine until it has returned."""
        executor = self._node.executor
        assert executor is not None
        completion = Future(executor=executor)

        def resume_coroutine(_: object) -> None:
            completion.set_result(True)
            executor.wake()

        task = pool.submit(function)
        task.add_done_callback(resume_coroutine)
        await completion
        return task.result()
