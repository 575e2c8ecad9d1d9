from ctrlrt import Config, KubeconfigSecrets, Manager
from ctrlrt.api.core.v1 import Secret


async def test_a_secret_is_a_member(control_plane, client, namespace):
    text = control_plane.kubeconfig.read_text()
    await client.create(
        Secret(metadata={"name": "a", "namespace": namespace, "labels": {"m": "1"}}, string_data={"value": text})
    )
    manager = Manager(Config.load(control_plane.kubeconfig), namespaces=[namespace])
    members = manager.clusters(KubeconfigSecrets(labels="m"))
    async with manager:
        assert await members[f"{namespace}/a"].client.get(Secret, "a", namespace=namespace)
