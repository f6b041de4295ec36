"""What Kustomize makes of the manifests, by the steps of docs/scaling.md."""

import os
import re
import shutil
import subprocess
import time

import pytest

from support.servers import ROOT, needs

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs/scaling.md").read_text()
# `make lint-deploy` installs it there.
KUSTOMIZE = shutil.which("kustomize", path=f"{ROOT}/build/kustomize/bin:{os.environ['PATH']}")
STAND_INS = f"""
git() {{ echo 1234567; }}
docker() {{ [ $1 != push ] || echo $2 > pushed; }}
kubectl() {{ "{KUSTOMIZE}" build $3; }}
"""


@pytest.fixture
def release(tmp_path):
    """Gives a function that follows the page, and returns the spec of the replicas."""
    needs(KUSTOMIZE, "Kustomize")
    import yaml  # which comes with the dev extra

    site = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "deploy/kubernetes") / "site"
    site.mkdir(exist_ok=True)
    (site / "kustomization.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    blocks = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    (steps,) = (each for each in blocks if "kubectl apply" in each)

    def run():
        applied = subprocess.check_output(["sh", "-c", STAND_INS + steps], cwd=tmp_path)
        objects = yaml.safe_load_all(applied)
        named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
        return named["StatefulSet", "gradwire"]["spec"]

    return run


def container(spec):
    return spec["template"]["spec"]["containers"][0]


def test_each_build_changes_the_pods_image(release, tmp_path):
    first = container(release())["image"]
    time.sleep(1)
    assert first != container(release())["image"] == (tmp_path / "pushed").read_text().strip()


def test_a_broken_pod_does_not_block_its_own_replacement(release):
    assert release()["podManagementPolicy"] == "Parallel"


def test_the_wait_for_the_gateway_is_part_of_readiness(release):
    """Readiness is all that a disruption budget looks at."""
    probe = container(release())["readinessProbe"]
    seconds = (probe.get("successThreshold", 1) - 1) * probe["periodSeconds"]
    assert f"has passed for {seconds} s" in " ".join(PAGE.split())
