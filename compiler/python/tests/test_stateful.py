import numpy as np
import pytest
from conftest import binary

import kiln

HISTORY = """history (float[n] x, float[p] past_x) => (float[?] present_x, float total) {
    present_x = Concat <axis = 0> (past_x, x)
    total = ReduceSum <keepdims = 0> (present_x)
}"""
ONE_AND_TWO = {"x": np.array([1, 2], np.float32)}


@pytest.fixture
def session():
    return kiln.StatefulSession(binary(HISTORY), {"past_*": "present_*"})


def test_each_session_has_a_state_that_it_can_cut_and_reset(session):
    other = kiln.StatefulSession(binary(HISTORY), {"past_*": "present_*"})
    assert [each.run(None, ONE_AND_TWO) for each in (session, session, other)] == [[3], [6], [3]]
    with pytest.raises(kiln.InvalidArgument, match="has the length 4"):
        session.truncate(5)
    session.truncate(1)
    assert session.run(["total"], ONE_AND_TWO) == [4]
    session.reset()
    assert session.run(None, ONE_AND_TWO) == [3]


def test_a_call_during_another_is_refused_and_leaves_the_state(session):
    class Reentrant:
        def __array__(self, dtype=None, copy=None):
            return session.run(None, ONE_AND_TWO)[0]

    session.run(None, ONE_AND_TWO)
    with pytest.raises(kiln.Error, match="one call at a time"):
        session.run(None, {"x": Reentrant()})
    assert session.run(None, ONE_AND_TWO) == [6]


def test_a_state_that_the_model_lacks_is_refused():
    with pytest.raises(kiln.ModelError, match='no output "next_x"'):
        kiln.StatefulSession(binary(HISTORY), {"past_*": "next_*"})
