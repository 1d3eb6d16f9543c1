"""Every public name with its parameters, and every command with its flags."""

import inspect

import typer

import trustseg
from trustseg.cli.commands import app


def parameters(thing):
    """[name, kind, default] for each; no default is None."""
    if not inspect.isfunction(thing):
        return []
    return [
        [name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for name, one in inspect.signature(thing).parameters.items()
    ]


def names():
    found = {}
    for module in (trustseg, trustseg.evidence, trustseg.metrics):
        found |= {f"{module.__name__}.{name}": parameters(getattr(module, name)) for name in module.__all__}
    for kind in (trustseg.Model, trustseg.Prediction):
        members = [name for name in dir(kind) if not name.startswith("_") or name == "__getitem__"]
        found |= {f"trustseg.{kind.__name__}.{name}": parameters(getattr(kind, name)) for name in members}
    return found


def commands():
    """For each, the names of its arguments in order, and whether each flag takes a value and is required."""
    return {
        name: {
            "arguments": [one.name for one in command.params if one.param_type_name == "argument"],
            "flags": {
                flag: [not one.is_flag, one.required]
                for one in command.params
                if one.param_type_name == "option"
                for flag in one.opts
            },
        }
        for name, command in typer.main.get_command(app).commands.items()
    }
