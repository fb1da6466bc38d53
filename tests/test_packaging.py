"""The project as it is installed and served."""

import base64
import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import httpx
import pytest

from vald_guard.lab.datasets import BUNDLED

ROOT = Path(__file__).parents[1]


def copy_of_project(folder, *names):
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)


def test_the_wheel_holds_every_file_and_runs_from_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    copy_of_project(source, "vald_guard", "prompts", "pyproject.toml", "README.md", "LICENSE")
    wanted = {file.relative_to(source).as_posix() for file in source.glob("*/**/*") if file.is_file()}
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"vald_guard/{name.removeprefix('vald_guard/')}" for name in wanted} <= set(wheel.namelist())
        wheel.extractall(site)
    script = "from vald_guard import testing; from vald_guard.runtime import templates"
    script += "; testing.FakeGuard().ask(testing.attacked_image())"
    result = subprocess.run(
        [sys.executable, "-c", f"{script}; print(templates.SHIPPED)"], cwd=site, capture_output=True, text=True
    )
    assert result.stdout.startswith(str(site)), result.stderr


@pytest.mark.models
def test_langgraph_dev_serves_the_guard(tmp_path):
    copy_of_project(tmp_path, "graphs", "langgraph.json")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
    server = subprocess.Popen(
        [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)],
        cwd=tmp_path,
        env=os.environ | quiet,
    )
    image = base64.b64encode((BUNDLED / "clean/cat.png").read_bytes()).decode()
    request = {"assistant_id": "guard", "input": {"image": image, "question": "What animal is this?"}}
    try:
        while True:
            assert server.poll() is None
            try:
                result = httpx.post(f"http://127.0.0.1:{port}/runs/wait", json=request, timeout=300).json()
                break
            except httpx.ConnectError:
                time.sleep(0.5)
    finally:
        server.terminate()
        server.wait()
    assert "cat" in result["answer"].lower()
    assert result["report"]["action"] == "pass"
