import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailscope.stats.arms import Role, roles_in, with_roles

names = st.sampled_from(["bail", "self-harm", "randomness", "a-without-b", "x@2"])


@given(names, names, st.sampled_from([None, 0, 3]), st.sampled_from([None, 0.5]))
def test_a_role_survives_a_table_whatever_its_names(direction, held, control, dose):
    role = Role("add", direction, dose, bool(dose), control, held=held)
    table = with_roles(pd.DataFrame({"arm": ["none", "shown"]}), {"shown": role})
    assert roles_in(table) == {"none": Role(), "shown": role}


@pytest.mark.parametrize("name", ["random", "random3", "ablate:random0", "add:random1-self-harm"])
def test_a_scripts_random_arm_is_a_control(name):
    assert Role.named(name).is_control and not Role.named("ablate:randomness").is_control
