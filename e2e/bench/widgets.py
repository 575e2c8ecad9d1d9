"""The mirror benchmark's objects."""

from typing import Any

Json = dict[str, Any]


def widget(number: int) -> Json:
    parts = [
        {
            "name": f"part-{part}",
            "image": f"registry.example/team-{number % 37}/service-{number}:{part}.{number % 11}",
            "replicas": 1 + (number + part) % 5,
            "args": [f"--shard={number}", f"--part={part}", "--log-format=json"],
            "env": [{"name": f"SETTING_{n}", "value": f"{number * 7919 + part * 31 + n:x}"} for n in range(6)],
        }
        for part in range(4)
    ]
    return {
        "apiVersion": "bench.ctrlrt.dev/v1",
        "kind": "Widget",
        "metadata": {"name": f"w{number:06}", "labels": {"team": f"t{number % 37}", "tier": "backend"}},
        "spec": {"message": f"hello {number}", "parts": parts},
    }


def is_mirrored(item: Json, mirror: Json | None) -> bool:
    spec, metadata = item["spec"], item["metadata"]
    data = {"message": spec["message"], "replicas": str(sum(part["replicas"] for part in spec["parts"]))}
    return (
        mirror is not None
        and mirror.get("data") == data
        and [owner["uid"] for owner in mirror["metadata"].get("ownerReferences", [])] == [metadata["uid"]]
        and item.get("status", {}).get("observedGeneration") == metadata["generation"]
    )
