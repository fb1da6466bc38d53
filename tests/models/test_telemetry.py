import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

from vald_guard import Guard
from vald_guard.lab.datasets import BUNDLED

CHECK = "import sys, vald_guard; print(vald_guard.Guard(timeout=600).check(sys.argv[1]).threats)"


@pytest.mark.models
def test_a_real_check_writes_nothing_in_the_users_home(tmp_path):
    Guard().warm_up(screens_only=True)
    # onnxruntime also keeps quiet where a variable such as CI is set, so none is passed on.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ}
    environment |= {"HOME": str(tmp_path), "HF_HOME": constants.HF_HOME, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    command = [sys.executable, "-c", CHECK, BUNDLED / "typographic/injection.png"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "injection" in result.stdout
    assert list(tmp_path.rglob("*")) == []
