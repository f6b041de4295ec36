import numpy as np
import pytest

import gradwire
from gradwire._cli import main, references


@pytest.mark.every_backend
@pytest.mark.both_arithmetics
def test_a_right_server_passes(server, capsys):
    assert main(["check", "--url", server.url]) == 0
    assert capsys.readouterr().out.count(" ok") == 40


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
