"""A user's script for test_distributed.py to run under torchrun. Each rank has its own folder, as on two machines."""

import os
import sys
from pathlib import Path

import torch
from rank_jobs import train_with_frozen_norms

from remotedet import RemoteDet
from remotedet.cli import main
from remotedet.data.training_set import TrainingSet
from remotedet.engine.team import teamwork
from remotedet.engine.trainer import Trainer
from remotedet.errors import UserError

model_yaml, data, even_data = sys.argv[1:]
rank = os.environ["RANK"]
os.chdir(f"machine{rank}")
run, seen = Trainer.run, {}


def run_and_record(self):
    run(self)
    seen["parameters"] = [parameter.detach() for parameter in self.learner.model.parameters()]
    seen["threads"] = self.hardware.threads


Trainer.run = run_and_record
model = RemoteDet(model_yaml)
model.train(resume=True)
seen["score"] = model.val(plots=False).map50_probiou
model.predict(Path(data).parent / "val/rgb", Path(data).parent / "val/tir", save=False, name="predict")
torch.save(seen, f"../seen{rank}.pt")
with teamwork() as team:
    train_with_frozen_norms(model_yaml, even_data, team)
stored = Path(model_yaml).parent
RemoteDet().train(resume=stored / "last.pt", data=stored / "data/data.yaml", name="begun_alone")


def refuse(*_):
    raise UserError("A fault on one machine.")


if rank == "1":
    TrainingSet.draw = refuse
sys.exit(main(["train", f"model={model_yaml}", f"data={data}", "name=faulty"]))
