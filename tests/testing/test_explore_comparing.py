"""explore's oracle, fed with made-up replies of a server."""

import base64
import copy
import dataclasses
import datetime
import hashlib
import json
import random
import string
import time
import uuid

import pytest

from ctrlrt.testing._explore.comparing import Baseline
from ctrlrt.testing._explore.comparing_texts import pattern_of
from ctrlrt.testing._explore.observing import Recorder
from ctrlrt.testing._explore.story import tell

GROUPS = {"Database": "example.com/v1", "ClusterRole": "rbac.authorization.k8s.io/v1"}
GROUPS |= dict.fromkeys(["Deployment", "StatefulSet"], "apps/v1")


class Run:
    """Stores objects as a server would, and tells a recorder."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.late = seed > 1  # Both undisturbed runs fall in one second.
        self.namespace = f"test-{self.word()}"
        self.recorder, self.stored, self.observed = Recorder(self.namespace), {}, None

    def word(self, length=5, alphabet="bcdfghjklmnpqrstvwxz2456789"):
        return "".join(self.random.choices(alphabet, k=length))

    def password(self):
        return self.word(20, string.ascii_letters + string.digits + "-_")

    def collection(self, kind, namespace=None):
        root = f"/apis/{GROUPS[kind]}" if kind in GROUPS else "/api/v1"
        scope = "" if kind in ("ClusterRole", "Namespace") else f"/namespaces/{namespace or self.namespace}"
        return f"{root}{scope}/{kind.lower()}s"

    def path(self, obj):
        return f"{self.collection(obj['kind'], obj['metadata']['namespace'])}/{obj['metadata']['name']}"

    def create(self, kind, name, *, namespace=None, metadata=(), recorded=True, **fields):
        identity = {"name": name + self.word(), "generateName": name} if name.endswith("-") else {"name": name}
        identity |= {"uid": str(uuid.UUID(int=self.random.getrandbits(128))), "generation": 1}
        identity |= {"namespace": namespace or self.namespace, "resourceVersion": self.word()}
        obj = {"apiVersion": GROUPS.get(kind, "v1"), "kind": kind, "metadata": identity | dict(metadata), **fields}
        self.stored[self.path(obj)] = obj
        if recorded:
            self.recorder.wrote("POST", self.collection(kind, namespace), 201, json.dumps(obj).encode())
        return obj

    def secret(self, name, **values):
        return self.create("Secret", name, data=encoded(**values))

    def update(self, obj, **fields):
        obj.update(fields)
        self.recorder.wrote("PATCH", self.path(obj), 200, json.dumps(obj).encode())

    def delete(self, obj):
        reply = {"apiVersion": "v1", "kind": "Status", "details": {"uid": obj["metadata"]["uid"]}}
        self.recorder.wrote("DELETE", self.path(obj), 200, json.dumps(reply).encode())
        del self.stored[self.path(obj)]

    def sabotage(self, obj):
        self.recorder.sabotaged(self.path(obj))
        del self.stored[self.path(obj)]

    async def record(self):
        async def read(path):
            return copy.deepcopy(self.stored.get(path))

        return await self.recorder.record(read, self.observed)


def encoded(**values):
    return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}


async def differences(play, seed=0, **options):
    """`play(run, disturbed)` is played twice undisturbed and once disturbed."""
    records = []
    for number in range(3):
        run = Run(number)
        run.random.seed(seed * 3 + number + 100)
        play(run, number == 2)
        if number == 2:
            run.recorder.include(records[0])
        records.append(await run.record())
    return Baseline(*records[:2]).differences(records[2], **options)


async def summaries(play, **options):
    return [each.summary for each in await differences(play, **options)]


def everything_that_varies(run, disturbed):
    now = datetime.datetime(2026, 1, 2, 3, 4, 5) + datetime.timedelta(minutes=run.late * 61, seconds=run.late)
    epoch = 1000 * (time.time() // 1000) + run.late
    database = run.create("Database", "db", metadata={"generation": 1 if disturbed else 3})
    uid, password = database["metadata"]["uid"], run.password()
    owned = {"ownerReferences": [{"uid": uid, "name": "db"}]}
    key = "\n".join(["-----BEGIN KEY-----", "MIIE" + "AB"[run.late] * 60, run.word(64), "-----END KEY-----"])
    run.secret("db", password=password, url=f"db://me:{password}@db.{run.namespace}/x", key=key)
    run.secret("odd", password=run.word(12, string.ascii_letters + string.punctuation + " "))
    run.create("Secret", "binary", data={"key": base64.b64encode(run.random.randbytes(16)).decode()})
    members = [run.create("ConfigMap", "member-", metadata=owned, data={"id": run.word(8)}) for _ in range(3)]
    for role in run.random.sample(["read", "write"], 2):
        run.create("ConfigMap", f"db-{role}-{run.word(8)}", data={"role": role})
    run.create("ConfigMap", f"backup-{now:%Y%m%d-%H%M%S}", data={"at": f"{now:%c}", "epoch": str(int(epoch))})
    run.create("ConfigMap", uid, namespace="kube-public", data={run.word(8): "a", f"{run.namespace}.host": "b"})
    run.create("ClusterRole", f"db.{run.namespace}")
    run.create("ConfigMap", "inside", namespace=run.create("Namespace", f"tenant-{run.word(8)}")["metadata"]["name"])
    address = f"10.0.{int(run.late)}.{sum(run.namespace.encode()) % 250}"
    run.create("Service", "db", spec={"clusterIP": address, "ports": [{"nodePort": run.random.randrange(10**6)}]})
    digest = hashlib.sha256(password.encode()).hexdigest()
    annotations = {"digest": digest, "deployment.kubernetes.io/revision": "1" if disturbed else "3"}
    run.create("Deployment", "db", metadata={"annotations": annotations | {"a/generation": str(3 - disturbed)}})
    for _ in range(1 + disturbed):
        run.create("Event", "db-")
        run.update(run.create("Pod", "db-", recorded=False))
    generation = database["metadata"]["generation"]
    conditions = [
        {"type": kind, "lastTransitionTime": f"{now.isoformat()}Z", "observedGeneration": generation} for kind in "AB"
    ]
    database["metadata"]["finalizers"] = ["a", "b"][:: -1 if disturbed else 1]
    status = {"observedGeneration": generation, "conditions": conditions[:: -1 if disturbed else 1], "at": epoch}
    status["members"] = sorted(each["metadata"]["name"] for each in members)
    status["ids"] = {each["metadata"]["name"]: each["data"]["id"] for each in members}
    run.update(database, status=status)
    run.observed = {f"{run.namespace}/{uid}": {run.word(8), run.word(8)}, "at": now}


async def test_what_varies_by_nature_is_no_difference():
    for seed in range(40):
        assert await differences(everything_that_varies, seed) == []


@pytest.mark.parametrize(
    "alphabet", ["0123456789abcdef", string.digits, string.ascii_letters + "-_", string.printable[:95]]
)
def test_two_random_texts_give_a_pattern_that_fits_a_third(alphabet):
    chance = random.Random(1)
    for _ in range(500):
        first, second, third = ("".join(chance.choices(alphabet, k=chance.randint(8, 43))) for _ in range(3))
        assert pattern_of(first, second).match(third) is not None


@pytest.mark.parametrize("name", [lambda run: "a-", lambda run: f"db-{run.word(8)}"])
async def test_two_generated_names_in_place_of_one(name):
    def play(run, disturbed):
        for _ in range(1 + disturbed):
            run.create("ConfigMap", name(run))

    [summary] = await summaries(play)
    assert summary.endswith(") exists twice, not once")


@pytest.mark.parametrize("wrong", [{}, {"password": ""}])
async def test_a_varying_field_must_be_there(wrong):
    def play(run, disturbed):
        run.secret("a", user="me", **(wrong if disturbed else {"password": run.password()}))

    assert await summaries(play) == ["Secret a differs"]


@pytest.mark.parametrize(
    "wrong", ["size=1\ntoken={}\nmode=a", "size=2\ntoken={}\nmode=b", "size=2\ntoken={}\nx\nmode=a"]
)
async def test_the_text_around_a_varying_value_is_compared(wrong):
    def play(run, disturbed):
        text = wrong if disturbed else "size=2\ntoken={}\nmode=a"
        run.create("ConfigMap", "a", data={"file": text.format(run.password())})

    assert await summaries(play) == ["ConfigMap a differs"]


@pytest.mark.parametrize("rolled_out", [True, False])
async def test_a_collision_with_an_old_revision_is_no_difference(rolled_out):
    def play(run, disturbed):
        revision, collisions = ("a-5b469", {"collisionCount": 1}) if disturbed else ("a-5f658", {})
        condition = {"type": "Progressing", "message": f'ReplicaSet "{revision}" has successfully progressed.'}
        run.create("Deployment", "a", status={"conditions": [condition]} | collisions)
        current = "a-older" if disturbed and not rolled_out else revision
        run.create("StatefulSet", "a", status={"currentRevision": current, "updateRevision": revision} | collisions)

    assert await summaries(play) == ([] if rolled_out else ["StatefulSet a differs"])


async def test_an_allocated_address_must_be_one():
    def play(run, disturbed):
        run.create("Service", "a", spec={"clusterIP": "None" if disturbed else f"10.0.0.{run.random.randrange(250)}"})

    assert await summaries(play) == ["Service a differs"]


async def test_a_regenerated_password():
    def play(run, disturbed):
        secret = run.secret("a", password=run.password())
        run.update(secret, data=encoded(password=run.password()) if disturbed else secret["data"])

    assert await summaries(play) == ["Secret a: data.password was generated twice (undisturbed: once)"]
    assert await summaries(play, same_history=False) == []


async def test_a_digest_may_change_once_more_before_its_object_is_deleted():
    def play(run, disturbed):
        made = run.create("ConfigMap", "a", data={"digest": run.word(32)})
        if disturbed:
            run.update(made, data={"digest": run.word(32)})
        run.delete(made)

    assert await summaries(play) == []


async def test_a_copy_of_a_random_value_must_agree_with_it():
    def play(run, disturbed):
        password = run.password()
        run.secret("a", password=password)
        run.secret("b", url=f"db://me:{run.password() if disturbed else password}@host")

    [summary] = await summaries(play)
    assert summary.startswith("Secret a (data.password) and Secret b (data.url) disagree")


@pytest.mark.parametrize("field", ["name", "uid"])
async def test_a_reference_to_an_object_that_is_gone(field):
    def play(run, disturbed):
        child = run.create("ConfigMap", "a-")
        run.create("Database", "db", status={"child": child["metadata"][field]})
        if disturbed:
            run.sabotage(child)
            run.create("ConfigMap", "a-")

    assert await summaries(play) == ["Database db differs"]


async def test_an_object_stuck_terminating():
    def play(run, disturbed):
        obj = run.create("Database", "db", metadata={"finalizers": ["example.com/bucket"]})
        run.delete(obj)
        if disturbed:
            obj["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z"
            run.stored[run.path(obj)] = obj

    assert await summaries(play) == ["Database db is stuck terminating, held by example.com/bucket"]


async def test_a_stale_observed_generation():
    def play(run, disturbed):
        run.create("Database", "db", metadata={"generation": 2 + disturbed}, status={"observedGeneration": 2})

    [difference] = await differences(play)
    assert difference.details[-1] == "+   observedGeneration: (an earlier generation)"


async def test_a_run_may_create_and_delete_less_but_not_more():
    def churn(times):
        def play(run, disturbed):
            for _ in range(times if disturbed else 1):
                run.delete(run.create("ConfigMap", "a"))

        return play

    assert await summaries(churn(0)) == []
    assert await summaries(churn(2)) == [
        "ConfigMap a was created twice (undisturbed: once) and deleted twice (undisturbed: once)"
    ]


async def test_a_deleted_child_excuses_what_is_made_from_it_and_nothing_else():
    def play(run, disturbed):
        secret, claim = run.secret("a", password=run.password()), run.create("PersistentVolumeClaim", "data")
        deployment = run.create("Deployment", "a", spec={"digest": run.word(32)})
        if disturbed:
            run.sabotage(secret)
            run.secret("a", password=run.password())
            run.update(deployment, spec={"digest": run.word(32)})
            run.delete(claim)
            run.create("PersistentVolumeClaim", "data")

    [summary] = await summaries(play)
    assert summary.startswith("PersistentVolumeClaim data was created twice")


async def test_an_excused_child_still_excuses_what_is_made_from_it():
    excused = []

    def play(run, disturbed):
        secret = run.secret("a", password=run.password())
        deployment = run.create("Deployment", "a", spec={"digest": run.word(32)})
        if disturbed:
            run.sabotage(secret)
            excused.append(run.path(run.secret("a", password=run.password(), more="new")))
            run.update(deployment, spec={"digest": run.word(32)})

    assert await summaries(play) == ["Secret a differs"]
    assert await summaries(play, excused=excused) == []


async def test_an_object_that_others_made_and_the_operator_should_have_deleted():
    def play(run, disturbed):
        claim = run.create("PersistentVolumeClaim", "data-0", recorded=False)
        if not disturbed:
            run.delete(claim)

    assert await summaries(play) == ["PersistentVolumeClaim data-0 should not exist"]


async def test_objects_outside_the_namespace_are_compared():
    def play(run, disturbed):
        if disturbed:
            run.create("ClusterRole", f"db.{run.namespace}")
        else:
            run.create("ConfigMap", run.namespace, namespace="kube-public")

    assert await summaries(play) == [
        "ConfigMap kube-public/(namespace) is missing",
        "ClusterRole db.(namespace) should not exist",
    ]


@pytest.mark.parametrize("field, items", [("args", ["a", "b"]), ("initContainers", [{"name": "a"}, {"name": "b"}])])
async def test_an_order_that_has_a_meaning_is_compared(field, items):
    def play(run, disturbed):
        run.create("Pod", "a", spec={field: items[:: -1 if disturbed else 1]})

    assert await summaries(play) == ["Pod a differs"]


@dataclasses.dataclass
class Bucket:
    name: str


@pytest.mark.parametrize("shape", [len, list, set, dict.fromkeys, lambda names: [Bucket(name) for name in names]])
async def test_what_observe_gave_is_compared(shape):
    def buckets(count):
        def play(run, disturbed):
            run.observed = shape([run.word(8) for _ in range(count if disturbed else 1)])

        return play

    assert await summaries(buckets(1)) == []
    assert await summaries(buckets(2)) == await summaries(buckets(0)) == ["What observe returned differs"]


async def test_an_observe_that_counts_other_runs_too_is_refused():
    counter = iter(range(3))
    with pytest.raises(AssertionError, match="only what belongs to the namespace"):
        await differences(lambda run, _: setattr(run, "observed", next(counter)))


async def test_only_stored_writes_are_recorded():
    run = Run(0)
    reply = json.dumps(run.create("ConfigMap", "a", recorded=False)).encode()
    run.recorder.wrote("POST", run.collection("ConfigMap") + "?dryRun=All", 201, reply)
    run.recorder.wrote("POST", run.collection("ConfigMap"), 409, reply)
    run.recorder.wrote("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", 201, reply)
    assert (await run.record()).lives == {}


async def test_the_story_names_the_difference_and_the_replay_and_hides_secrets():
    values = []

    def play(run, disturbed):
        values.extend([run.password(), "wrong-horse" if disturbed else "right-horse", f"tiger@{run.namespace}"])
        run.secret("a", random=values[-3], fixed=values[-2], placed=values[-1])
        copies = {"all": " ".join(values[-3:]), "size": "2"} if disturbed else {"size": "3"}
        run.create("ConfigMap", "b", data=copies)
        run.observed = values[-2]

    story = tell("crash-after:2", ["create", "resize"], "It crashed after write 2.", await differences(play))
    for part in ("create, resize", "It crashed after write 2.", '-   size: "3"', "fixed: (hidden, changed)"):
        assert part in story
    assert story.endswith("--explore-replay=crash-after:2")
    for value in [*values, "tiger", *encoded(**{each: each for each in values}).values()]:
        assert value not in story


def test_an_error_of_the_operator_is_told_without_secrets():
    run = Run(0)
    run.secret("a", password="right-horse")
    assert run.recorder.hide_secrets("cannot log in with right-horse") == "cannot log in with (hidden 1)"
