"""`--report`."""

import json
import re
import shutil

import onnx
import pytest

from models.harness.case import write
from models.harness.commands import run
from models.harness.compare import EXACT
from models.harness.deployment import Lookup
from models.harness.sketch import Sketch

pytestmark = pytest.mark.xdist_group("report")
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
NAME = "</script><img id=injected src=x>{{data}}<!--\"'&\\"


@pytest.fixture(scope="module")
def folder(ingot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model = onnx.load(path := Lookup().save(folder))
    model.graph.node[2].name = NAME
    onnx.save(model, path)
    ingot.compile(path, folder / "program", "--data", folder)
    profile = ingot.run(folder / "program", "--profile-seconds", "0.1", "--json")
    (folder / "profile.json").write_text(profile)
    options = ["--report", folder / "page.html", "--report-profile", folder / "profile.json"]
    ingot.emit(path, folder / "tree", "--data", folder, *options)
    return folder


def test_the_page_holds_the_program_and_fetches_nothing(folder):
    page = (folder / "page.html").read_text()
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert any(NAME in step["nodes"] for step in data["steps"])
    assert len(data["steps"]) == len(data["profile"]["steps"])
    assert "default-src 'none'" in page


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_browser_draws_it_and_names_stay_text(folder, tmp_path):
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    url = (folder / "page.html").as_uri()
    drawn = run(BROWSER, *options, f"--user-data-dir={tmp_path}", url).stdout
    assert "&lt;/script&gt;&lt;img id=injected" in drawn
    assert "<img" not in drawn
    for part in ('<rect class="mark', '<circle class="mark', '<path class="roof"', ">Kernel "):
        assert part in drawn


def test_another_programs_profile_is_refused(compiler, folder, tmp_path):
    command = [compiler.path, "compile", folder / "lookup.onnx", "--data", folder, "--no-build"]
    command += ["--emit", tmp_path / "tree", "--report", tmp_path / "page.html", "--report-profile"]
    assert "another program" in run(*command, folder / "profile.json", "-O0", status=2).stderr
    assert "not a profile" in run(*command, folder / "lookup.onnx", status=2).stderr
    assert not (tmp_path / "page.html").exists()


def test_the_page_says_why_a_fusion_was_refused(compiler, tmp_path):
    sketch = Sketch("apart")
    sketch.out("Softmax", sketch.linear(sketch.random(8, 16), 16, 32))
    write([sketch.finish(EXACT)], tmp_path)
    compiler.emit(tmp_path / "model.onnx", tmp_path / "tree", "--report", tmp_path / "page.html")
    reasons = re.findall(r'"refusal": ?"([^"]*)"', (tmp_path / "page.html").read_text())
    assert reasons == ["", "It reduces rows that the kernel before does not hold whole."]
