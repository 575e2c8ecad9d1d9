"""How images behave. Annotations on a Namespace say so, which keeps tests apart and lets kubectl do it too."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from ctrlrt import Client, Error, retry_on_conflict
from ctrlrt.api.core.v1 import Namespace, Node

NODE = "simulated"

Behavior = Literal["run", "crash", "hang", "never-pull"]

_ANNOTATIONS: dict[Behavior, str] = {name: f"node.ctrlrt.dev/{name}" for name in get_args(Behavior) if name != "run"}
_IMAGE = re.compile(r"[^\s,]+")


async def simulate_image(
    client: Client, namespace: str, image: str, behavior: Literal["run", "crash", "hang", "never-pull"]
) -> None:
    """Say what the simulated node does with this image in this namespace, in running Pods too. "run" undoes it.

    `image` is compared with a container's as text. Raises `ValueError` for an unknown behavior or a malformed image,
    and `Error` if the cluster has no simulated node.
    """
    if behavior not in get_args(Behavior):
        raise ValueError(f"unknown behavior {behavior!r}: choose from {', '.join(get_args(Behavior))}")
    if not _IMAGE.fullmatch(image):
        raise ValueError(f"{image!r} is not one image: give it as a container does, such as 'web:2'")
    if await client.find(Node, NODE) is None:
        raise Error(
            "there is no simulated node: use `pytest --workloads` or ControlPlane(workloads=True), "
            "which need kube-controller-manager and kube-scheduler"
        )

    async def annotate() -> None:
        found = await client.get(Namespace, namespace)
        wanted = behaviors(found.metadata.annotations) | {image: behavior}
        for name, key in _ANNOTATIONS.items():
            if images := sorted(each for each in wanted if wanted[each] == name):
                found.metadata.annotations[key] = ",".join(images)
            else:
                found.metadata.annotations.pop(key, None)
        await client.patch(found)

    await retry_on_conflict(annotate, tries=20)


def behaviors(annotations: Mapping[str, str]) -> dict[str, Behavior]:
    """The images that a Namespace's annotations name. All others run."""
    return {image: name for name, key in _ANNOTATIONS.items() for image in _IMAGE.findall(annotations.get(key, ""))}
