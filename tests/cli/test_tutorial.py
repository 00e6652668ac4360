"""docs/tutorial.md, command by command, on made-up files and the real pretrained models."""

import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest

from elmhead import load

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")


def test_the_tutorial(shell, elmhead, pictures, tmp_path, monkeypatch):
    try:
        for model in ("timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"):
            huggingface_hub.hf_hub_download(model, "model.safetensors")
    except Exception as error:
        pytest.skip(f"the pretrained models cannot be had: {error}")
    pictures("photos")
    pictures("more", ["blue"])
    pictures("unsorted", ["blue", "red"], 2, seed=1)
    area = np.random.default_rng(0).uniform(30, 200, 300).round()
    houses = pd.DataFrame({"area": area, "town": np.resize(["north", "south"], 300), "price": 2000 * area})
    houses[:200].to_csv(tmp_path / "houses.csv", index=False)
    houses[200:290].to_csv(tmp_path / "sold.csv", index=False)
    houses[290:].drop(columns="price").to_csv(tmp_path / "for_sale.csv", index=False)
    reviews = [(f"I {verb} film number {i}", verb) for i in range(20) for verb in ("loved", "hated")]
    pd.DataFrame(reviews, columns=["review", "mood"]).to_csv(tmp_path / "reviews.csv", index=False)

    def run(line):
        """Only training gets a process of its own, since each spends seconds on imports."""
        command, _, redirected = line.partition(" > ")
        program, *arguments = command.split()
        if program == "elmhead-train":
            return shell(program, *arguments).stderr
        status, output, errors = elmhead(*arguments)
        assert status == 0, errors
        Path(redirected or "output.txt").write_text(output)
        return errors

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ELMHEAD_CACHE", str(tmp_path / "cache"))
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            assert "warning" not in "".join(map(run, code.splitlines())).lower()

    pets = load(tmp_path / "pets" / "model.safetensors")
    assert pets.predict(tmp_path / "unsorted").tolist() == ["blue", "blue", "red", "red"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "estimates.csv").prediction, houses.price[290:], rtol=0.02)
    assert load(tmp_path / "moods" / "model.safetensors").predict("We loved it").tolist() == ["loved"]
    assert (tmp_path / "pets.onnx").exists() and len(pd.read_csv(tmp_path / "sweep" / "report.csv")) == 4
