"""`tokenkeeper revoke`"""

from typing import Annotated

from cyclopts import Parameter

from activities import writes
from activities.kube import fields, secrets
from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from tokenkeeper import owners, plans, tokens
from tokenkeeper.observation import Origin
from tokenkeeper.reasons import KnownError, UsageError
from tokenkeeper.status import TokenStatus
from worker.cli import inventory, selection, survey, workers
from worker.cli.commands import options
from worker.environment import config, kubeconfigs, terminal

_CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_WHY = "revoked on request"


async def revoke(
    owner: Annotated[str | None, Parameter(name="KIND/NAME")] = None,
    /,
    *,
    token_id: str | None = None,
    cluster: options.Cluster = None,
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    yes: Annotated[bool, Parameter(alias="-y", negative=())] = False,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    flags: config.Flags = config.NO_FLAGS,
) -> None:
    """End tokens now, with your own credentials, and keep them from being restored.

    Args:
        owner: A machine or machinepool, for its current, published and superseded tokens.
            Or token/ID or cluster/NAME, which mean the same as the next two flags.
        token_id: Revoke this token: the six characters before the dot.
        cluster: Revoke every generated token of this Cluster, or say where --token-id is.
        dry_run: Say what would be revoked, and who needs it. Write nothing.
        yes: Do not ask before revoking a whole cluster's tokens.
    """
    owner, token_id, cluster = _what(owner, token_id, cluster)
    access = kubeconfigs.one(kubeconfig, context)
    namespace = namespace or access.namespace
    key = owners.OwnerKey.from_argument(owner, namespace) if owner else None
    async with survey.open_beside_worker(
        access, namespace, flags, key=key, cluster=cluster
    ) as opened:
        management, worker = opened
        if key:
            cluster = survey.require_owner(management, key).cluster
        cluster = cluster or await _cluster_with(management, namespace, token_id or "")
        (place,) = survey.clusters(management, cluster)
        workload = await management.connection(*place).require()
        if key:
            claims = await _of_owner(management, worker, key)
        elif token_id and not dry_run and workload.secret(token_id):
            claims = {}  # A leaked token must not wait for a look at every owner and cloud.
        else:
            claims = await inventory.claims(management, worker, workload, place)
        if token_id:
            await _require_known(workload, token_id, claims)
        ids = {token_id} if token_id else set(claims) if key else _generated(workload, claims)
        if ids and not (key or token_id or yes or dry_run):
            terminal.confirm(
                f"This revokes {len(ids)} tokens of Cluster {namespace}/{cluster}. "
                "Waiting Machines will not join."
            )
        if dry_run:
            for id in sorted(ids):
                terminal.say(f"Token {id} would be revoked. {_need(claims, id)}")
            await _list_requests(workload, ids)
        else:
            await _revoke_all(workload, ids, str(key or f"cluster/{namespace}/{cluster}"))


def _what(
    owner: str | None, token_id: str | None, cluster: str | None
) -> tuple[str | None, str | None, str | None]:
    """Turns token/ID and cluster/NAME into their flags."""
    kinds = (*owners.Kind, selection.Group.TOKEN, selection.Group.CLUSTER)
    kind, name = selection.Subject.parse(owner, kinds) if owner else (None, "")
    if kind is selection.Group.TOKEN and not token_id:
        owner, token_id = None, name
    elif kind is selection.Group.CLUSTER and not cluster:
        owner, cluster = None, name
    if bool(owner) == bool(token_id or cluster):
        raise UsageError("Say what to revoke with one of KIND/NAME, --token-id and --cluster.")
    if token_id and not tokens.is_id(token_id):
        raise UsageError("--token-id takes the six characters before a token's dot, and no more.")
    return owner, token_id, cluster


async def _of_owner(
    management: ManagementCluster, worker: workers.Worker, key: owners.OwnerKey
) -> inventory.Claims:
    states = await worker.recall(management, [key] if key.kind is owners.Kind.POOL else [])
    look = await survey.Surveyor(management).look(key, states.get(key))
    stamped = [
        TokenStatus(id=id) for id in (look.seen.workload.secrets if look.seen.workload else ())
    ]
    return {token.id: (key, token) for token in (*stamped, *look.plan.status.tokens)}


def _generated(workload: Workload, claims: inventory.Claims) -> set[str]:
    """Dead tokens too, where an owner names them, or the worker would restore them."""
    named = (token.id for _, token in claims.values() if token.origin != Origin.USER)
    return {*named, *(s.id for s in workload.tokens.items.values() if s.origin is not Origin.USER)}


async def _require_known(workload: Workload, id: str, claims: inventory.Claims) -> None:
    """A mistyped ID must not pass for a revocation while the leaked token lives on."""
    if workload.secret(id) or id in claims:
        return
    if not await workload.revocations.among(frozenset([id]), live=True):
        raise UsageError(
            f"The {workload.api.name} has no token {id}, and no owner names it, so nothing was "
            "revoked. `tokenkeeper tokens` lists those that exist."
        )


def _need(claims: inventory.Claims, id: str) -> str:
    key, token = claims.get(id, (None, None))
    return f"{key.title} needs it." if key and token and token.needed else "No owner needs it."


async def _cluster_with(management: ManagementCluster, namespace: str, token_id: str) -> str:
    named = filter(None, map(management.owner, management.with_token(namespace, token_id)))
    found = {owner.cluster for owner in named}
    connections = (
        {}
        if found
        else {n: management.connection(namespace, n) for _, n in management.clusters.items}
    )
    for name, connection in connections.items():
        await connection.wait()
        if connection.workload and connection.workload.secret(token_id):
            found.add(name)
    if len(found) != 1:
        how_many = "More than one" if found else "No reachable"
        raise UsageError(f"{how_many} Cluster in {namespace} has token {token_id}. Add --cluster.")
    return found.pop()


async def _revoke_all(workload: Workload, ids: set[str], owner: str) -> None:
    at_risk = [id for id in sorted(ids) if not await _revoke(workload, id, owner)]
    await _list_requests(workload, ids)
    if at_risk:
        raise UsageError(
            f"Token {', '.join(at_risk)} was dead already, and is not on the revocation list, so "
            "the worker may take it as lapsed. Run this again once the list can be written."
        )


async def _revoke(workload: Workload, id: str, owner: str) -> bool:
    """The list comes first: once the ID is on it, the worker finishes what we start. The Secret is
    deleted even if the list cannot be written. False if the worker might then restore it.
    """
    record = plans.Write(verb=plans.Verb.RECORD_REVOCATION, token=id, why=_WHY)
    unlisted = None
    try:
        await writes.apply(workload, record, owner=owner, secret=None)
    except KnownError as problem:
        unlisted = problem
    delete = plans.Write(verb=plans.Verb.DELETE, token=id, why=_WHY)
    deleted_early = False
    while (secret := await workload.tokens.fetch(secrets.key(id))) and not secret.terminating_since:
        await writes.apply(workload, delete, owner=owner, secret=secret)
        deleted_early = secret.works(workload.now() + workload.cleaner_margin)
    kept = " A finalizer keeps its Secret, which the API server no longer accepts."
    terminal.say(f"Token {id} is revoked.{kept if secret else ''}")
    if unlisted:
        terminal.warn(f"It could not be put on the revocation list. {unlisted}")
    return unlisted is None or deleted_early


async def _list_requests(workload: Workload, ids: set[str]) -> None:
    """A certificate that a token has already bought outlives it."""
    if not ids:
        terminal.say("There is no token to revoke.")
        return
    users = {f"system:bootstrap:{id}": id for id in ids}
    try:
        requests = [item async for page in workload.api.pages(_CSRS) for item in page["items"]]
    except KnownError as problem:
        terminal.warn(f"Certificate requests could not be listed. {problem}")
        return
    rows = [
        (item["metadata"]["name"], users[user], item["metadata"]["creationTimestamp"], _fate(item))
        for item in requests
        if (user := fields.dig(item, "spec", "username")) in users
    ]
    if not rows:
        terminal.say("No certificate request that the cluster still keeps was made with them.")
        return
    terminal.say("These certificate requests were made with them. Issued ones stay valid:")
    terminal.table(("NAME", "TOKEN", "CREATED", "CONDITION"), rows)


def _fate(request: dict[str, object]) -> str:
    conditions = [each["type"] for each in fields.dig(request, "status", "conditions") or ()]
    issued = ["Issued"] if fields.dig(request, "status", "certificate") else []
    return ",".join(conditions + issued) or "Pending"
