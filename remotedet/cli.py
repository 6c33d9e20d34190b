"""The `remotedet` command. Everything heavy is imported after the arguments have been checked."""

import pkgutil
import sys
from collections import deque
from dataclasses import fields

from remotedet import __version__
from remotedet.data.video.source import public_name
from remotedet.errors import UserError, did_you_mean
from remotedet.options import VERB_OPTIONS, canonical_name, parse_values
from remotedet.placement import leave_job, placement

USAGE = """\
remotedet finds objects as oriented boxes in paired RGB and thermal aerial images.

  remotedet demo
  remotedet check   data=dronevehicle.yaml
  remotedet train   model=cfm-lite.yaml data=dronevehicle.yaml [scale=n|s|m] [epochs=100] [resume=True]
  remotedet val     model=best.pt data=dronevehicle.yaml [split=val]
  remotedet predict model=best.pt rgb=PATH tir=PATH [conf=0.25] [save_dota=True]
  remotedet track   model=best.pt rgb=VIDEO tir=VIDEO
  remotedet align   rgb=PATH tir=PATH
  remotedet export  model=best.pt [format=onnx|openvino] [imgsz=512,640] [dynamic=True]
  remotedet pretrain model=fimamba.yaml data=imagenet [scale=n|s] [epochs=300]

`remotedet VERB --help` lists a verb's options; `remotedet --version` prints the version."""
DEFAULT_MODELS = {"train": "cfm.yaml", "pretrain": "fimamba.yaml"}  # also the verbs that ranks share
WITHOUT_MODEL = {
    "demo": "remotedet.demo:run_demo",
    "check": "remotedet.engine.check.checker:check_or_fail",
    "align": "remotedet.engine.aligner:align",
}
MODEL_HELP = {
    "train": "model YAML, or a checkpoint to train further (cfm.yaml)",
    "val": "checkpoint or export",
    "predict": "checkpoint or export",
    "track": "checkpoint or export",
    "export": "checkpoint",
    "pretrain": "model YAML whose backbone is trained (fimamba.yaml)",
}


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if placement().size > 1:
            return _run_as_rank(arguments)
        _run(arguments)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return 130
    return 0


def verb_help(verb: str) -> str:
    rows = [("model=", MODEL_HELP[verb])] if verb in MODEL_HELP else []
    for entry in fields(VERB_OPTIONS[verb]):
        default = ",".join(map(str, entry.default)) if isinstance(entry.default, tuple) else entry.default
        rows.append((f"{entry.name}={'' if default is None else default}", entry.metadata["about"]))
    return "\n".join([f"remotedet {verb} [option=value ...]\n", *(f"  {left:22}{about}" for left, about in rows)])


def _run_as_rank(arguments: list[str]) -> int:
    """Under torchrun, all ranks train. Anything else is rank 0's alone."""
    if DEFAULT_MODELS.keys().isdisjoint(arguments[:1]) or {"-h", "--help"} & set(arguments):
        if not placement().rank:
            leave_job()
            _run(arguments)
        return 0
    import remotedet.api  # noqa: F401 - Ultralytics' import waits for the other ranks if they have already met
    from remotedet.engine.team import ReportedElsewhereError, teamwork

    try:
        with teamwork():
            _run(arguments)
    except ReportedElsewhereError:
        return 1
    return 0


def _run(arguments: list[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(USAGE)
    elif arguments[0] in ("--version", "version"):
        print(__version__)
    elif arguments[0] not in VERB_OPTIONS:
        raise UserError(
            f"Unknown verb '{arguments[0]}'. The verbs are {', '.join(VERB_OPTIONS)}. "
            + did_you_mean(arguments[0], VERB_OPTIONS)
        )
    elif {"-h", "--help"} & set(arguments):
        print(verb_help(arguments[0]))
    else:
        _run_verb(arguments[0], _split_options(arguments[0], arguments[1:]))


def _split_options(verb: str, words: list[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for word in words:
        name, equals, value = ("resume=True" if word == "resume" else word).partition("=")
        if not equals:
            raise UserError(f"'{public_name(word)}' is not name=value. Put quotes around a glob or a path with spaces.")
        if name == "scale" and verb == "train":  # it may come twice: as a letter and as a number
            name = canonical_name(name, value)
        if name in options:
            raise UserError(f"{name}= is given twice.")
        options[name] = value
    return options


def _run_verb(verb: str, options: dict[str, str]) -> None:
    model = options.pop("model", DEFAULT_MODELS.get(verb)) if verb in MODEL_HELP else None
    parse_values(VERB_OPTIONS[verb], options)
    if verb in WITHOUT_MODEL:
        pkgutil.resolve_name(WITHOUT_MODEL[verb])(**options)
        return
    if not model:
        raise UserError(f"{verb} needs model=, such as runs/train/train/weights/best.pt.")
    from remotedet.api import RemoteDet

    method = getattr(RemoteDet(model), verb)
    if verb in ("predict", "track"):
        deque(method(**{"name": verb, **options, "stream": True}), maxlen=0)
    else:
        method(**options)
