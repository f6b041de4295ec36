import numpy as np
import pytest

import gradwire
from gradwire._cli import main, references


@pytest.mark.every_backend
@pytest.mark.both_arithmetics
def test_a_right_server_passes(server, capsys):
    assert main(["check", "--url", server.url]) == 0
    assert capsys.readouterr().out.count(" ok") == 56


def test_an_error_of_two_ulp_in_one_element_fails(server, capsys, monkeypatch):
    first, digamma = next(references.cases()), gradwire.Client.digamma

    def slightly_wrong(remote, x):
        out = digamma(remote, x)
        if out.dtype == np.float32:
            out.view(np.int32)[np.argmax(x == 1)] += 2
        return out

    monkeypatch.setattr(references, "cases", lambda: [first])
    monkeypatch.setattr(gradwire.Client, "digamma", slightly_wrong)
    assert main(["check", "--url", server.url]) == 1
    assert capsys.readouterr().out.count("FAIL") == 1


def test_a_loop_that_stops_a_step_early_fails(server, capsys, monkeypatch):
    def early(test, body, start):
        return gradwire.while_loop(lambda x: test(2 * x), body, start)

    monkeypatch.setattr(references, "cases", list)
    monkeypatch.setattr(references, "while_loop", early)
    assert main(["check", "--url", server.url]) == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if "FAIL" in line]
    assert [line[:16].strip() for line in failed] == ["while_loop", "fused while"]


def test_the_fused_model_is_fused(remote):
    model = next(references.models())
    with gradwire.default_device(remote):
        plan = gradwire.explain(model.compute)(*(x.astype(np.float32) for x in model.arguments))
    assert "fused over 131072 rows" in plan
