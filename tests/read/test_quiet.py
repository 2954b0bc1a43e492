import traceback
import warnings

import numpy as np
import pytest
from pydicom import DataElement, Dataset, config

from runtime import InputError
from runtime.quiet import quietly

SECRET = "Doe" + "^Jane"


def test_libraries_cannot_quote_a_header_through_us(caplog):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(InputError) as raised, quietly("Damaged"):
            Dataset().Modality = SECRET
            DataElement("Modality", "CS", SECRET, validation_mode=config.RAISE)
        assert not caught
        assert SECRET not in caplog.text + "".join(traceback.format_exception(raised.value))
        Dataset().Modality = SECRET  # the host's own use
    assert SECRET in str(caught[0].message)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda: None + 1, TypeError),
        (lambda: np.stack([]), ValueError),
        (lambda: Dataset().get(), TypeError),
        (lambda: np.empty(2**60, np.uint8), MemoryError),
    ],
)
def test_our_own_faults_stay_loud(fault, kind):
    with pytest.raises(kind) as raised, quietly("Damaged"):
        fault()
    assert not isinstance(raised.value, InputError)


def test_our_own_warnings_stay_loud():
    with pytest.warns(RuntimeWarning, match="divide"), quietly("Damaged"):
        np.log(np.zeros(1))
