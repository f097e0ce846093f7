"""The Kubernetes manifests against the API schemas, and against the service that they deploy."""

from copy import deepcopy
from pathlib import Path

import pytest
import yaml
from kubernetes_validate.utils import ValidationError, latest_version, validate

from facevouch.service.routes.operation import router
from facevouch.service.routes.stream import CAPTURE_TIMEOUT_SECONDS
from facevouch.service.settings import ServiceSettings

DEPLOY_DIRECTORY = Path(__file__).parent.parent / "deploy"
MANIFESTS = [yaml.safe_load(path.read_text()) for path in sorted(DEPLOY_DIRECTORY.glob("kubernetes/*"))]
MANIFEST_BY_KIND = {manifest["kind"]: manifest for manifest in MANIFESTS}
POD = MANIFEST_BY_KIND["Deployment"]["spec"]["template"]
CONTAINER = POD["spec"]["containers"][0]
OLDEST_VERSION = "1.31"


@pytest.mark.parametrize("version", [OLDEST_VERSION, latest_version()])
@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_manifest_matches_the_schema(manifest, version):
    assert version.startswith(validate(manifest, version, strict=True))


def test_schema_rejects_a_misspelt_field():
    deployment = deepcopy(MANIFEST_BY_KIND["Deployment"])
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    container["readynessProbe"] = container.pop("readinessProbe")

    with pytest.raises(ValidationError, match="readynessProbe"):
        validate(deployment, latest_version(), strict=True)


def test_selectors_match_the_pods():
    labels = POD["metadata"]["labels"]
    assert MANIFEST_BY_KIND["Service"]["spec"]["selector"] == labels
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert MANIFEST_BY_KIND[kind]["spec"]["selector"]["matchLabels"] == labels


def test_probes_port_and_variables_exist_in_the_service():
    (port,) = CONTAINER["ports"]
    assert port["containerPort"] == ServiceSettings.model_fields["port"].default
    assert MANIFEST_BY_KIND["Service"]["spec"]["ports"][0]["targetPort"] == port["name"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert CONTAINER[probe]["httpGet"]["port"] == port["name"]
        assert CONTAINER[probe]["httpGet"]["path"] in {route.path for route in router.routes}
    aliases = {field.validation_alias for field in ServiceSettings.model_fields.values()}
    assert {variable["name"] for variable in CONTAINER["env"]} <= aliases


def test_grace_period_covers_the_slowest_upload_and_capture():
    defaults = ServiceSettings.model_fields
    request_seconds = defaults["upload_seconds"].default + defaults["decode_seconds"].default
    delay_seconds = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    drain_seconds = POD["spec"]["terminationGracePeriodSeconds"] - delay_seconds
    assert drain_seconds > max(request_seconds, CAPTURE_TIMEOUT_SECONDS)
