from pathlib import Path

import yaml

from facevouch.service.routes import stream

SERVICES = yaml.safe_load((Path(__file__).parents[3] / "deploy" / "compose.yaml").read_text())["services"]


def test_proxy_and_replicas_get_time_to_finish_the_longest_capture():
    for name in ("proxy", "replica-1", "replica-2"):
        assert int(SERVICES[name]["stop_grace_period"].removesuffix("s")) > stream.CAPTURE_TIMEOUT_SECONDS
    assert SERVICES["proxy"]["stop_signal"] == "SIGQUIT"  # on SIGTERM, nginx drops its connections
