def items(*statuses):
    """The items of the clusters a, b, c and so on. None makes a silent one."""
    return [
        {"clusterName": chr(ord("a") + number)} | ({} if status is None else {"status": status})
        for number, status in enumerate(statuses)
    ]


def template(kind, status=None, spec=None):
    api_version, kind = kind.split()
    metadata = {"namespace": "n", "name": "w", "generation": 2}
    obj = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec or {}}
    return obj if status is None else obj | {"status": status}


CURRENT = {"generation": 7, "observedGeneration": 7, "resourceTemplateGeneration": 2}
