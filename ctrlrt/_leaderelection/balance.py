"""Who should hold which shard. Every replica works this out alone, and from the same Leases all get the same answer."""

from collections.abc import Collection, Sequence


def assign(holders: Sequence[str], replicas: Collection[str]) -> list[str]:
    """A replica for each shard, given each shard's present holder or "". Shares differ by at most one.

    As few shards move as can, and shard 0 last of all. Carrying out some of the moves does not change the answer.
    """
    held: dict[str, list[int]] = {replica: [] for replica in sorted(replicas)}
    for shard, holder in enumerate(holders):
        if holder in held:
            held[holder].append(shard)
    share, left_over = divmod(len(holders), len(held))
    larger = set(sorted(held, key=lambda replica: len(held[replica]) <= share)[:left_over])

    kept: set[int] = set()
    vacancies: list[str] = []
    for replica, shards in held.items():
        quota = share + (replica in larger)
        kept.update(shards[:quota])
        vacancies += [replica] * (quota - len(shards))
    takers = iter(vacancies)
    return [holder if shard in kept else next(takers) for shard, holder in enumerate(holders)]
