"""The template of a leaderboard's repository: who gets what, and which pull requests are taken."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

WORKFLOWS = Path(__file__).parents[2] / "examples/leaderboard/.github/workflows"


def workflow(name):
    return yaml.load((WORKFLOWS / f"{name}.yml").read_text(), yaml.BaseLoader)


def test_a_submissions_code_gets_no_secret_write_access_or_labels():
    verify, publish = workflow("verify"), workflow("publish")
    (job,) = verify["jobs"].values()
    assert list(verify["on"]) == ["pull_request"]
    assert job["permissions"] == {"contents": "read"}
    assert job["steps"][0]["with"]["persist-credentials"] == "false"
    assert not [word for word in ("secrets", "environment", "baselines") if word in str(verify)]

    assert "pull_request" not in str(publish["on"])
    steps = publish["jobs"]["build"]["steps"]
    installs = [step["run"] for step in steps if "pip" in step.get("run", "")]
    assert installs == ["python -m pip install -r requirements.txt"]
    assert steps[-1]["with"] == {"path": "board/site"}


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        (["submissions/mine/requirements.txt", "submissions/mine/small/manifest.json"], True),
        (["submissions/mine/requirements.txt", "verified.txt"], False),
        (["submissions/mine/requirements.txt", "bundles/small/manifest.json"], False),
        (["submissions/mine/requirements.txt", "submissions/yours/requirements.txt"], False),
        (["submissions/my idea/requirements.txt"], False),
    ],
)
def test_a_pull_request_may_change_one_submission_only(files, taken):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    commit = "git -c user.name=A -c user.email=a@example.org -c commit.gpgsign=false commit -qm."
    history = f"git init -q && {commit} --allow-empty && git add . && {commit}"
    subprocess.run(history, shell=True, check=True)
    script = workflow("verify")["jobs"]["verify"]["steps"][1]["run"]
    done = subprocess.run(
        ["bash", "-ec", script], check=False, env=os.environ | {"GITHUB_OUTPUT": "output"}
    )
    assert (done.returncode == 0) == taken
    assert not taken or Path("output").read_text() == "folder=submissions/mine\n"
