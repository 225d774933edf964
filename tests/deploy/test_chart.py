"""What the chart renders. The scenarios run it on a cluster."""

import base64
import json
import os
import shutil
import subprocess

import pytest
import yaml

from croupier.rpc import certificates
from tests.deploy.containers import ROOT, TOOLS

HELM = shutil.which("helm", path=TOOLS)
pytestmark = pytest.mark.skipif(not HELM, reason="no helm")
NIGHTLY = {"enabled": True, "data": "s3://lake/rows", "out": "s3://m/x"}


def template(values, *options):
    command = [HELM, "template", "any", ROOT / "chart", "-n", "team", "--values=-", *options]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(*options, **values):
    done = template(values, *options)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pod(workload):
    spec = workload["spec"]
    return pod(spec["jobTemplate"]) if "jobTemplate" in spec else spec["template"]["spec"]


@pytest.mark.slow
def test_k8s_is_rendered_from_the_chart(tmp_path):
    environment = os.environ | {"PATH": TOOLS}
    subprocess.run([ROOT / "k8s/render.sh", tmp_path], env=environment, check=True)
    rendered = list(tmp_path.iterdir())
    assert len(rendered) == 5
    for path in rendered:
        assert path.read_text() == (ROOT / "k8s" / path.name).read_text(), "run `make manifests`"


def test_on_openshift_no_pod_names_a_user_or_a_group():
    objects = render("--api-versions=security.openshift.io/v1", nightly=NIGHTLY)
    for name in ("StatefulSet/ps", "Deployment/worker", "Job/sample", "CronJob/nightly"):
        assert pod(objects[name])["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    assert "runAsUser" not in json.dumps(objects)
    dns = objects["NetworkPolicy/worker"]["spec"]["egress"][1]["ports"]
    assert {"port": 5353, "protocol": "UDP"} in dns and {"port": 5353, "protocol": "TCP"} in dns


def test_workers_with_gpus_on_spot_nodes_and_with_model_files():
    spot, code = {"key": "spot", "operator": "Exists"}, 'NAME = "{{ .Release }}: yes"\n\n  \n'
    worker = {"gpus": 1, "tolerations": [spot], "models": {"net.py": code}, "replicas": None}
    worker |= {"image": {"repository": "team/torch", "tag": 20270101}, "cacheGiB": 50}
    objects = render(worker=worker | {"resources": {"limits": {"memory": "9Gi"}}})
    spec = pod(objects["Deployment/worker"])
    (container,) = spec["containers"]
    assert container["image"] == "team/torch:20270101"
    assert container["resources"]["limits"] == {"memory": "9Gi", "nvidia.com/gpu": 1}
    assert container["resources"]["requests"]["ephemeral-storage"] == "50Gi"
    assert {"--device=cuda", "--cache-mib=51200"} <= set(container["args"])
    assert [each["key"] for each in spec["tolerations"]] == ["spot", "nvidia.com/gpu"]
    assert objects["ConfigMap/models"]["data"] == {"net.py": code}
    assert "replicas" not in objects["Deployment/worker"]["spec"]
    assert "spot" not in json.dumps(objects["StatefulSet/ps"])


def test_storage():
    chosen = {"size": "1Ti", "className": "nfs", "accessMode": "ReadWriteMany"}
    (claim,) = render(storage=chosen)["StatefulSet/ps"]["spec"]["volumeClaimTemplates"]
    assert claim["spec"] == {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "nfs",
        "resources": {"requests": {"storage": "1Ti"}},
    }
    master = render(storage={"existingClaim": "mine"})["StatefulSet/ps"]
    assert "volumeClaimTemplates" not in master["spec"]
    assert pod(master)["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "mine"}


def test_failover_can_be_switched_off():
    spec = pod(render(master={"failoverSeconds": None})["StatefulSet/ps"])
    assert not spec.keys() & {"terminationGracePeriodSeconds", "tolerations"}


def test_prometheus_reaches_the_page_alone():
    objects = render(prometheus={"namespace": "monitoring", "serviceMonitor": True})
    rule = objects["NetworkPolicy/ps"]["spec"]["ingress"][1]
    assert rule["ports"] == [{"port": 8080}] and "monitoring" in json.dumps(rule["from"])
    monitor, service = objects["ServiceMonitor/ps"]["spec"], objects["Service/ps"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] in [each["name"] for each in service["spec"]["ports"]]


def test_the_certificate_is_as_the_command_would_make_it():
    names = ["PS.example.com", "10.0.0.7", "fd00::7"]
    secret = render(credentials={"tlsNames": names})["Secret/croupier-tls"]
    files = {name: base64.b64decode(text) for name, text in secret["data"].items()}
    authority = certificates.KeyPair.from_pem(files[certificates.RENEWAL_FILE])
    leaf = certificates.KeyPair.from_pem(files["tls.key"] + files["tls.crt"]).certificate
    leaf.verify_directly_issued_by(authority.certificate)
    assert set(certificates.names_in(leaf)) == set(certificates.leaf_names(names, "team"))


@pytest.mark.parametrize(
    "values",
    [{"workers": 3}, {"worker": {"gpus": 2}}, {"worker": {"models": {"net": ""}}}],
    ids=["misspelt", "gpus", "model"],
)
def test_wrong_values_are_refused(values):
    assert "don't meet the specifications" in template(values).stderr


@pytest.mark.parametrize("options", ["", "?endpoint_override=minio:9000&scheme=http"])
def test_the_nightly_jobs_name_comes_before_the_options(options):
    job = render(nightly=NIGHTLY | {"out": f"s3://m/x/{options}"})["CronJob/nightly"]
    assert f"--out=s3://m/x/$(JOB_NAME){options}" in pod(job)["containers"][0]["args"]


@pytest.mark.parametrize("name", ["data", "out"])
def test_the_nightly_job_needs_its_addresses(name):
    nightly = {key: value for key, value in NIGHTLY.items() if key != name}
    assert f"nightly.{name} is required" in template({"nightly": nightly}).stderr


def test_annotations_and_labels_are_text():
    given = {"port": 8080, "day": 20270101, "on": True, "note": 'a "b"'}
    text = {"port": "8080", "day": "20270101", "on": "true", "note": 'a "b"'}
    both = {"podAnnotations": given, "nodeSelector": given}
    objects = render(master=both, worker=both, prometheus={"serviceMonitor": True, "labels": given})
    for each in objects["StatefulSet/ps"], objects["Deployment/worker"]:
        assert each["spec"]["template"]["metadata"]["annotations"] == text
        assert pod(each)["nodeSelector"] == text
    assert objects["ServiceMonitor/ps"]["metadata"]["labels"].items() > text.items()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("storage", "gib"),
    [
        ({"size": "5Gi"}, 4),
        ({"size": "512Mi"}, 0.4),
        ({"size": "1.5G"}, 1.2e9 / 2**30),
        ({"size": "1Ti"}, 256),
        ({"maxDatasetGiB": 50}, 50),
    ],
)
def test_the_largest_upload_follows_the_volumes_size(storage, gib):
    arguments = pod(render(storage=storage)["StatefulSet/ps"])["containers"][0]["args"]
    options = dict(each.partition("=")[::2] for each in arguments)
    assert float(options["--max-dataset-gib"]) == pytest.approx(gib)
