"""Jobs that test_distributed.py gives to ranks. They import little, so that a launch is quick."""

import psutil


def listening_addresses(team):
    listening = {one.laddr.ip for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN}
    team.require_same({"addresses": listening})
    return listening


def disagree(team):
    team.require_same({"the training data": team.rank, "the model": 0})


def train_with_frozen_norms(model, data, team=None):
    """Batch norm sees one rank's pairs only. Without it, the gradient does not depend on how a batch is split."""
    from remotedet.engine.training_run import new_run
    from remotedet.nn.model_file import read_model_file

    still = dict.fromkeys(("mosaic", "degrees", "zoom", "translate", "warmup_epochs"), 0)
    # Seven pairs give batches of 3, 3 and 1: uneven shares, an accumulated step, and an idle rank.
    given = {"epochs": 2, "batch": 3, "nbs": 6, "amp": False, "device": "cpu", "name": "frozen", **still}
    trainer = new_run(read_model_file(model), given | {"data": data}, "tiny", team)
    trainer.learner.model.eval()
    trainer.run()
    return trainer.folder
