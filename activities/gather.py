"""Reads everything that the rules need for one owner into one `Observation`."""

import asyncio
import dataclasses
import datetime as dt
import time
from collections.abc import Awaitable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from activities import providers
from activities.kube import capi, nodes
from activities.kube.management_cluster import ManagementCluster
from activities.kube.workload import Workload
from tokenkeeper import observation, owner_state, reasons, tokens, userdata
from tokenkeeper.observation import Observation
from tokenkeeper.owners import Kind, OwnerKey
from tokenkeeper.reasons import Finding, KnownError, Reason

T = TypeVar("T")

_SHORTEST_PATIENCE = dt.timedelta(milliseconds=500)


def data_secret_name(owner: observation.Owner, config: observation.Config | None) -> str:
    """The one that the infrastructure provider reads."""
    return owner.data_secret or (config.data_secret if config else None) or owner.config


async def read_data(
    management: ManagementCluster, owner: observation.Owner, name: str
) -> tuple[bytes, str]:
    """The bytes of a data Secret, and their format."""
    secret = await management.secret(owner.key.namespace, name)
    subject = f"Secret {owner.key.namespace}/{name}, the bootstrap data of {owner.key.title},"
    if not secret or not secret.get("value"):
        raise KnownError(
            Reason.DATA_SECRET_MISSING,
            f"{subject} is missing or has no `value`.",
            "Cluster API does not render it again. Restore it, or replace the KubeadmConfig.",
        )
    if len(secret["value"]) > userdata.MAX_BYTES:
        raise KnownError(Reason.DATA_TOO_LARGE, f"{subject} is larger than 1 MiB.", "Shorten it.")
    return secret["value"], secret.get("format", b"cloud-config").decode(errors="replace")


class Gatherer:
    def __init__(self, management: ManagementCluster) -> None:
        self._management = management
        self._machine_data: dict[tuple[str, observation.Config], observation.Data] = {}
        self._machine_data_since = time.monotonic()

    async def from_management(
        self, key: OwnerKey, remembered: owner_state.OwnerState
    ) -> Observation:
        """The half of an observation that stays true while a reconcile writes to token Secrets."""
        management = self._management
        seen = Observation(key=key, management_id=management.id, now=management.api.clock.now())
        try:
            if finding := management.problem_in(key.namespace):
                raise KnownError.of(finding)
            seen = await self._promptly(self._objects(seen, remembered))
        except KnownError as problem:
            owner = management.owner(key)
            cached = (
                (management.cluster_of(owner), management.config_of(owner))
                if owner
                else (None, None)
            )
            seen = dataclasses.replace(seen, owner=owner, cluster=cached[0], config=cached[1])
            return _with_problems(
                dataclasses.replace(seen, management_readable=False), problem.finding
            )
        if seen.owner is None:
            return seen
        if seen.config is None:
            return _with_problems(seen, _config_missing(seen.owner))
        try:
            data = await self._promptly(self._data(seen.owner, seen.config))
            return dataclasses.replace(seen, data=data)
        except KnownError as problem:
            early = problem.finding.reason == Reason.DATA_SECRET_MISSING and not seen.config.ready
            return seen if early else _with_problems(seen, problem.finding)

    async def complete(
        self,
        seen: Observation,
        remembered: owner_state.OwnerState,
        also: Iterable[str] = (),
        *,
        patient: bool = False,
    ) -> tuple[Observation, Workload | None]:
        """Adds the workload cluster, and its time. `also` names tokens that a job came upon.

        A caller who renews nothing is `patient`, and waits for every read until it fails.
        """
        management = self._management
        skew = dt.timedelta(seconds=remembered.skew_seconds)
        unseen = dataclasses.replace(seen, now=management.api.clock.now() + skew, skew=skew)
        cluster = _cluster_name(seen.owner or seen.departed, remembered)
        if cluster is None:
            return unseen, None
        connection = management.connection(seen.key.namespace, cluster)
        await connection.wait()
        unseen = _with_problems(unseen, *connection.problems)
        workload = connection.workload
        if workload is None:
            return unseen, None
        return await self._with_workload(unseen, workload, remembered, also, patient), workload

    async def _promptly(self, reading: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(
                self._management.settings.intervals.management_read.total_seconds()
            ):
                return await reading
        except TimeoutError:
            message = f"The {self._management.api.name} did not answer in time."
            raise KnownError(
                Reason.MANAGEMENT_UNREACHABLE, message, "Check its API server."
            ) from None

    async def _objects(self, seen: Observation, remembered: owner_state.OwnerState) -> Observation:
        """Watches run apart, so an object that the informer lacks is looked for before we judge."""
        management, key = self._management, seen.key
        owner = management.owner(key) or await management.owners[key.kind].fetch(
            (key.namespace, key.name)
        )
        if departure := management.departures.get(key):
            seen = dataclasses.replace(
                seen, departed=departure.owner, departed_tokens=management.departed_tokens(key)
            )
        name = _cluster_name(owner or seen.departed, remembered)
        cluster = management.cluster_of(owner) if owner else None
        if cluster is None and name:
            cluster = await management.clusters.fetch((key.namespace, name))
        if owner is None:
            left_for_move = departure.for_move if departure else None
            return dataclasses.replace(seen, cluster=cluster, left_for_move=left_for_move)
        config = management.config_of(owner) or await management.configs.fetch(
            (key.namespace, owner.config)
        )
        if config is None:  # The owner's deletion takes its config, and may not have reached us.
            owner = await management.owners[key.kind].fetch((key.namespace, key.name)) or owner
        limits = providers.limits(owner.infrastructure, management.settings)
        return dataclasses.replace(seen, cluster=cluster, owner=owner, config=config, limits=limits)

    async def _data(self, owner: observation.Owner, config: observation.Config) -> observation.Data:
        """A Machine's data is rendered once, so it is not read in every reconcile."""
        if (
            time.monotonic() - self._machine_data_since
            > self._management.settings.ttl.total_seconds()
        ):
            self._machine_data, self._machine_data_since = {}, time.monotonic()
        if known := self._machine_data.get((owner.uid, config)):
            return known
        name = data_secret_name(owner, config)
        value, _ = await read_data(self._management, owner, name)
        token, is_machine = userdata.find(value), owner.key.kind is Kind.MACHINE
        data = observation.Data(
            name=name,
            digest=userdata.digest(value),
            fingerprint=userdata.fingerprint(value),
            token=token,
            discovery=userdata.discovery(value),
            initializes=is_machine and token is None and b"InitConfiguration" in value,
        )
        if is_machine:
            self._machine_data[owner.uid, config] = data
        return data

    async def _with_workload(
        self,
        seen: Observation,
        workload: Workload,
        remembered: owner_state.OwnerState,
        also: Iterable[str],
        patient: bool,
    ) -> Observation:
        """The Secrets come from the informer. Every read beside them may fail or hang by itself."""
        booting = {t.id: t for t in (p.token for p in (seen.config, seen.data) if p) if t}
        workload.deletions.keep({*booting, *remembered.template.candidates}, workload.now())
        stamped = workload.stamped_for(str(seen.key))
        departed = filter(workload.secret, seen.departed_tokens)
        ids = frozenset({*booting, *remembered.tokens, *stamped, *departed, *also})
        reads = _SideReads(None if patient else self._patience(workload, ids))
        accounts, signed, access, requests = await asyncio.gather(
            reads.run("the revocation list", self._account_for(seen, workload, ids, remembered)),
            reads.run("cluster-info", workload.signed(_armed(workload, ids))),
            reads.run("what a joining machine may do", _access(seen, workload)),
            reads.run("the Nodes", _requests(seen, workload, ids)),
        )
        found = accounts.secrets if accounts else _secrets(workload, ids)
        deletions = accounts.deletions if accounts else workload.deletions.among(ids)
        seen, candidates = self._nodes(_with_problems(seen, *reads.failures), workload, requests)
        last = [*found.values(), *(deletion.secret for deletion in deletions.values())]
        return dataclasses.replace(
            seen,
            workload=observation.Workload(
                id=workload.id,
                secrets=found,
                deletions=deletions,
                rolled_back=accounts.rolled_back if accounts else frozenset(),
                revoked=accounts.revoked if accounts else None,
                revoked_at=workload.revocations.added_at(ids),
                signed=signed,
                nodes=candidates,
                requests=requests,
                deleted_nodes=_deleted_nodes(seen.owner, workload),
                access=access or observation.JoinAccess(),
            ),
            values={**{s.id: s.token for s in last if s.token}, **seen.values, **booting},
            copied=accounts.copied if accounts else frozenset(),
            wanted_elsewhere=frozenset(id for id in found if self._wanted_elsewhere(seen.key, id)),
            skew=workload.api.clock.offset - self._management.api.clock.offset,
            now=workload.now(),
        )

    def _patience(self, workload: Workload, ids: frozenset[str]) -> dt.timedelta:
        """At most a third of what is left of a token that may have to be extended."""
        now = workload.now()
        left = (
            secret.expires - now
            for secret in _secrets(workload, ids).values()
            if secret.expires and secret.expires > now and not (secret.stamp and secret.stamp.until)
        )
        longest = self._management.settings.intervals.side_read
        return max(min((longest, *(each / 3 for each in left))), _SHORTEST_PATIENCE)

    async def _account_for(
        self,
        seen: Observation,
        workload: Workload,
        ids: frozenset[str],
        remembered: owner_state.OwnerState,
    ) -> "_Accounts":
        versions = {id: token.version for id, token in remembered.tokens.items()}
        found = _secrets(workload, ids)
        missing = ids - found.keys()
        rolled_back = [id for id in missing if await workload.was_rolled_back(id, versions.get(id))]
        found |= _secrets(workload, missing)
        deletions = workload.deletions.among(missing)
        failing = any(id not in found or found[id].expired(workload.now()) for id in ids)
        # Read after the Secrets, because `revoke` and `restore` write the list first.
        revoked = await workload.revocations.among(ids, live=failing)
        copied = await self._copied(seen, {*found, *deletions}, remembered.tokens)
        return _Accounts(found, deletions, frozenset(rolled_back), revoked, copied)

    def _nodes(
        self,
        seen: Observation,
        workload: Workload,
        requests: Iterable[observation.CertificateRequest] | None,
    ) -> tuple[Observation, tuple[observation.Node, ...] | None]:
        owner = seen.owner
        if owner is None or not nodes.wanted_by(owner):
            return seen, ()
        index = workload.nodes
        if seen.data and seen.data.initializes:
            found = index.of_first_machine(owner)
        else:
            found = index.of(owner, (request.node for request in requests or ()))
        if found is None:
            return _with_problems(seen, *filter(None, [index.problem])), None
        ids = set(owner.provider_ids)
        own = {node for node in found if node.provider_id in ids}
        others = set(found) - own
        if owner.key.kind is Kind.POOL and len(own) < owner.replicas:
            others = set(index.unmatched()) - own
        strays = (node for node in others if not self._belongs_to_another(owner, node))
        return seen, tuple(sorted([*own, *strays], key=lambda node: (node.created, node.name)))

    def _belongs_to_another(self, owner: observation.Owner, node: observation.Node) -> bool:
        clues = [node.provider_id] if node.provider_id else []
        if owner.key.kind is Kind.POOL:
            clues += node.addresses
        claims = (self._management.with_clue(owner.key.namespace, owner.cluster, c) for c in clues)
        return node.matched or any(claims)

    async def _copied(
        self,
        seen: Observation,
        described: set[str],
        remembered: Mapping[str, owner_state.TrackedToken],
    ) -> frozenset[str]:
        """The rules ask only about a token whose description we have never seen."""
        token = seen.config.token if seen.config else None
        if not seen.management_readable or token is None or token.id in described:
            return frozenset()
        if token.id in remembered and remembered[token.id].seen:
            return frozenset()
        shared = self._management.configs_with_token(seen.key.namespace, token.id) > 1
        return frozenset([token.id] if shared or await self._template_token(seen) == token else [])

    async def _template_token(self, seen: Observation) -> tokens.Token | None:
        reference = seen.config.template if seen.config else None
        template = await self._management.read(reference, seen.key.namespace) if reference else None
        return capi.template_token(template) if template else None

    def _wanted_elsewhere(self, key: OwnerKey, token_id: str) -> bool:
        others = (
            self._management.owner(k) for k in self._management.with_token(key.namespace, token_id)
        )
        return any(
            o and o.key != key and (o.key.kind is Kind.POOL or not o.node_refs) for o in others
        )


class _Accounts(NamedTuple):
    """All that must be known before a token is restored, or is taken as revoked."""

    secrets: dict[str, observation.TokenSecret]
    deletions: dict[str, observation.Deletion]
    rolled_back: frozenset[str]
    revoked: frozenset[str]
    copied: frozenset[str]


class _SideReads:
    """Reads that extending a token does not need. Each that fails leaves something not known."""

    def __init__(self, patience: dt.timedelta | None) -> None:
        self.failures: list[Finding] = []
        self._seconds = patience.total_seconds() if patience else None

    async def run(self, what: str, reading: Awaitable[T]) -> T | None:
        try:
            async with asyncio.timeout(self._seconds):
                return await reading
        except TimeoutError:
            cause = Finding(reason=Reason.NOT_CHECKED, message="No answer came in time.")
        except Exception as error:
            cause = reasons.finding_of(error, "The read")
        message = f"We could not read {what}. {cause.message}"
        self.failures.append(cause.but(reason=Reason.NOT_CHECKED, message=message))
        return None


def _secrets(workload: Workload, ids: Iterable[str]) -> dict[str, observation.TokenSecret]:
    return {id: secret for id in ids if (secret := workload.secret(id))}


def _armed(workload: Workload, ids: Iterable[str]) -> list[str]:
    return [id for id, secret in _secrets(workload, ids).items() if secret.armed]


async def _requests(
    seen: Observation, workload: Workload, ids: Iterable[str]
) -> tuple[observation.CertificateRequest, ...] | None:
    if seen.owner is None or not nodes.wanted_by(seen.owner):
        return ()
    await workload.nodes.wait()
    return workload.nodes.requests.made_with(ids)


async def _access(seen: Observation, workload: Workload) -> observation.JoinAccess:
    token = (seen.data and seen.data.token) or (seen.config and seen.config.token)
    prober = workload.prober(token.id if token else None)
    await prober.wait()
    return prober.access


def _deleted_nodes(owner: observation.Owner | None, workload: Workload) -> frozenset[str]:
    listed = owner.provider_ids if owner and owner.key.kind is Kind.POOL else ()
    return workload.nodes.deleted_among(listed) if listed else frozenset()


def _cluster_name(
    owner: observation.Owner | None, remembered: owner_state.OwnerState
) -> str | None:
    return owner.cluster if owner else remembered.cluster


def _with_problems(seen: Observation, *findings: reasons.Finding) -> Observation:
    return dataclasses.replace(seen, problems=tuple(dict.fromkeys((*seen.problems, *findings))))


def _config_missing(owner: observation.Owner) -> Finding:
    return Finding(
        reason=Reason.CONFIG_MISSING,
        message=f"KubeadmConfig {owner.key.namespace}/{owner.config} does not exist.",
        remedy=f"Create it, or correct the configRef of {owner.key.title}.",
    )
