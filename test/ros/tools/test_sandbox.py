import pytest
from fewshot3d_ros.srv import ListSupports
from rclpy.task import Future


def test_timeout_s_applies_to_the_response(sandbox):
    async def never_respond(request, response):
        await Future()

    sandbox.node.create_service(ListSupports, "blocked", never_respond)
    sandbox.send_request(ListSupports, "blocked")  # waits for discovery
    with pytest.raises(TimeoutError, match=r"a response from blocked \(timeout_s=0\.2\)"):
        sandbox.call_service(ListSupports, "blocked", timeout_s=0.2)
