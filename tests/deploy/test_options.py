"""Every option of the two programs can come from a CROUPIER_* variable."""

import os

import click
import pytest

from ps.__main__ import main as master
from worker.__main__ import main as worker

REQUIRED = {master: {"CROUPIER_STATE_DIR": "state"}, worker: {"CROUPIER_CREDENTIALS": "folder"}}
OPTIONS = [
    pytest.param(program, option, id=f"{program.callback.__module__} {option.opts[0]}")
    for program in REQUIRED
    for option in program.params
    if option.expose_value and not option.hidden
]


@pytest.fixture
def parse(monkeypatch):
    def parse(program, *arguments, **variables):
        monkeypatch.setattr(os, "environ", REQUIRED[program] | variables)
        return program.make_context("program", list(arguments)).params

    return parse


def unusual_value(option, folder):
    if isinstance(option.type, click.Choice):
        return option.type.choices[-1]
    if isinstance(option.type, click.Path):
        return __file__ if option.type.exists else str(folder)
    return "3"


@pytest.mark.parametrize(("program", "option"), OPTIONS)
def test_a_variable_does_what_the_option_does(parse, tmp_path, program, option):
    flag = option.opts[0]
    name = "worker-name" if flag == "--name" else flag[2:]
    variable = "CROUPIER_" + name.upper().replace("-", "_")
    value = "true" if option.is_flag else unusual_value(option, tmp_path)
    typed = parse(program, flag, *([] if option.is_flag else [value]))
    assert parse(program, **{variable: value}) == typed != parse(program)


def test_lists_and_false(parse):
    assert parse(master, CROUPIER_TLS_NAME="a b")["tls_name"] == ("a", "b")
    assert len(parse(worker, CROUPIER_MODELS=f"{__file__}:{__file__}")["models"]) == 2
    assert not any(parse(master, CROUPIER_NO_TLS=no)["no_tls"] for no in ("", "0", "false"))


def test_the_defaults_are_closed(parse):
    options = parse(master)
    assert options["listen"].startswith("127.0.0.1:")
    assert not options["no_tls"] and not options["http"]
