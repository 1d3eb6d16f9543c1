"""The export command."""

from trustseg.cli import options as o
from trustseg.cli.terminal import say, session


def export(model: o.ModelFolder, out: o.Out) -> None:
    """Write a model as ONNX, to predict where torch is not installed."""
    with session():
        from trustseg.workflows.export import export as run

        result = run(model, out)
        say(
            f"Wrote {result.graph}. At two sizes, its maps were within {result.difference:.0e} of the model's.",
            f"The commands predict and evaluate take {out} in place of the model.",
        )
