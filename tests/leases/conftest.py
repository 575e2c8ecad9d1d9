from contextlib import AsyncExitStack

import pytest

from tests.leases.group import Group


@pytest.fixture
async def group(control_plane, namespace):
    async with AsyncExitStack() as stack:
        yield Group(control_plane, namespace, stack)
