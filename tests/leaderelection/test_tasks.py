import pytest

from ctrlrt._leaderelection.tasks import background


async def test_a_single_error_comes_out_as_itself_however_deeply_it_was_wrapped():
    with pytest.raises(OSError, match="alone"):
        async with background():
            raise ExceptionGroup("", [ExceptionGroup("", [OSError("alone")])])


async def test_several_errors_stay_together():
    errors = (OSError(), KeyError())
    with pytest.raises(ExceptionGroup) as caught:
        async with background():
            raise ExceptionGroup("", errors)
    assert caught.value.exceptions == errors
