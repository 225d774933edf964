"""`croupier export` writes a saved model as ONNX."""

from typing import Any

import click

from croupier.base.stores import Location, check_file_output, check_parent_exists, writing
from croupier.base.wording import one_line
from croupier.cli import locations
from croupier.cli.options import json_option
from croupier.cli.printing import note, print_json
from croupier.errors import InputError


@click.command("export")
@click.argument("model", type=locations.FILE_OR_FOLDER)
@click.option(
    "--out",
    type=locations.FILE,
    help="The ONNX file.  [default: model.onnx, beside the model]",
)
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--sparse", is_flag=True, help="Take rows as indices and values.")
@click.option("--float64", is_flag=True, help="Take values as float64, as timestamps need.")
@json_option
def command(
    model: Location,
    out: Location | None,
    overwrite: bool,
    sparse: bool,
    float64: bool,
    as_json: bool,
) -> None:
    """Write MODEL as ONNX, and say what the graph takes and which preprocessing it contains."""
    from croupier.inference.loading import load
    from croupier.inference.onnx import export_onnx

    predictor = load(model, notify=note)
    out = out or (model / "model.onnx" if model.is_dir() else model.with_suffix(".onnx"))
    if out.suffix == ".safetensors":
        raise InputError(f"--out: {out} is named like a Croupier model. End it with .onnx")
    check_file_output(out)
    check_parent_exists(out)
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Choose another --out, or pass --overwrite")
    with writing(out) as file:
        interface = export_onnx(predictor, file, sparse=sparse, float64=float64)
    if as_json:
        print_json({"path": str(out)} | interface)
        return
    sections = {
        "Inputs": map(_port, interface["inputs"]),
        "Outputs": map(_port, interface["outputs"]),
        "Preprocessing in the graph": interface["in_the_graph"],
        "Left to the caller": interface["left_to_the_caller"],
    }
    for heading, lines in sections.items():
        click.echo("\n  ".join([f"{heading}:", *map(one_line, lines)]))
    note(f"Saved as {out}")


def _port(port: dict[str, Any]) -> str:
    shape = " × ".join(map(str, port["shape"]))
    columns = f" Columns: {', '.join(port['columns'])}." if port["columns"] else ""
    return f"{port['name']} ({port['dtype']}, {shape}): {port['meaning']}{columns}"
