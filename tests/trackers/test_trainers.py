"""Through the command line, where they are first imported in a sandbox, and one is inside another."""

import importlib.util
import os
import subprocess

import pytest

from tests.cli.files import PROGRAM, script

TRAINER = """\
# %%
import mlflow, torch, transformers
mlflow.set_experiment("from an earlier cell")
config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2)
model = transformers.GPT2LMHeadModel(config)
data = [dict(input_ids=tokens, labels=tokens) for tokens in torch.randint(20, (16, 8))]
# %%
arguments = transformers.TrainingArguments("out", report_to=["mlflow", "wandb"], max_steps=4, logging_steps=1)
transformers.Trainer(model, arguments, train_dataset=data).train()
experiment = mlflow.get_experiment_by_name("from an earlier cell")
assert mlflow.last_active_run().info.experiment_id == experiment.experiment_id
"""
NEEDED = ("accelerate", "mlflow", "transformers", "wandb")


@pytest.mark.skipif(not all(map(importlib.util.find_spec, NEEDED)), reason=f"needs {NEEDED}")
def test_a_trainer_that_reports_to_both(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    done = subprocess.run(
        [PROGRAM, "--budget=600", "--runs=1", script(TRAINER)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (os.listdir(), server.requests) == (["train.py"], [])
