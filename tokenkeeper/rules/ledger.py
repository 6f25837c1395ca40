"""What is known of each token: its origin, its age, and whether someone revoked it."""

import datetime as dt
from collections.abc import Mapping

from tokenkeeper import memory, observation, plans
from tokenkeeper.observation import Origin
from tokenkeeper.rules import needs
from tokenkeeper.rules.cases import Case


def learn(case: Case) -> Case:
    blind_since = None if case.seen.workload else case.memory.blind_since or case.now
    case = case.remember(annotated_mode=case.annotated_mode, blind_since=blind_since)
    if case.memory.yielding:
        return case
    case = _adopt_stamped(_read_current(case))
    outcome = case.hints.outcome
    found = outcome.sighting.token if outcome and outcome.sighting else None
    ids = sorted({*case.memory.tokens, *case.current, *filter(None, [found])})
    known = case.memory.tokens
    return case.remember(
        tokens={id: _update(case, id, known.get(id, memory.Token(born=case.now))) for id in ids}
    )


def forget_ended(case: Case, needed: Mapping[str, needs.Need]) -> Case:
    """Keeps memory bounded. A token that some source still names is never forgotten."""
    if case.seen.workload is None:
        return case
    named = {*case.current, *case.published, case.memory.template.token}
    return case.remember(
        tokens={
            id: token
            for id, token in case.memory.tokens.items()
            if id in named or not needed[id].over(case.now) or _ours_to_end(case, id)
        }
    )


def _ours_to_end(case: Case, id: str) -> bool:
    return case.secret(id) is not None and case.memory.tokens[id].origin != Origin.USER


def _read_current(case: Case) -> Case:
    """Rule 4: a source that cannot be read still holds what it held."""
    if config := case.config:
        case = case.remember(spec_token=config.token.id if config.token else None)
    if data := case.data:
        case = case.remember(data_token=data.token.id if data.token else None)
    return case


def _adopt_stamped(case: Case) -> Case:
    """Rule 18: take over what another worker, or a lost workflow, was holding."""
    secrets = case.seen.workload.secrets.values() if case.seen.workload else ()
    split = bool(case.owner and case.owner.store and case.config and case.config.file_discovery)
    rotated = case.hints.outcome.job.token if case.hints.outcome else None
    for secret in secrets:
        stamp = secret.stamp
        if stamp is None or stamp.owner != str(case.seen.key) or secret.origin is Origin.USER:
            continue
        # Whoever minted it may still be writing it to the data Secret or to the store.
        in_flight = stamp.action == plans.Verb.MINT and secret.id != rotated
        if (
            secret.id in case.memory.tokens
            or secret.id in case.current
            or (in_flight and not split)
        ):
            continue
        token = memory.Token(born=secret.created)
        if stamp.until is not None:
            superseded = stamp.superseded or stamp.until - case.settings.join_grace
            token = token.but(superseded_at=superseded, promised_until=stamp.until)
        elif case.is_pool:
            until = stamp.at + case.settings.job_timeout if in_flight else case.now
            token = token.but(current_until=until)
            if split:
                case = _may_be_published(case, secret.id, "store")
            # A split pool's template has a token until its conversion is through.
            if not in_flight:
                case = _may_be_published(case, secret.id, "template")
        case = case.remember(tokens={**case.memory.tokens, secret.id: token})
    return case


def _may_be_published(case: Case, id: str, place: str) -> Case:
    publication: memory.Publication = getattr(case.memory, place)
    return case.remember(**{place: publication.but(candidates=(*publication.candidates, id))})


def _update(case: Case, id: str, token: memory.Token) -> memory.Token:
    current_until = None if id in case.current else token.current_until or case.now
    token = token.but(current_until=current_until)
    workload = case.seen.workload
    if workload is None:
        return token
    secret, deletion = workload.secrets.get(id), workload.deletions.get(id)
    if last := secret or (deletion.secret if deletion else None):
        token = _read_secret(case, token, last)
    elif not token.seen and _supplied_by_user(case, id):
        token = token.but(origin=Origin.USER)

    listed = id in workload.revoked
    pardoned = token.revoked and not listed
    if pardoned:
        token = token.but(expires=None)
    early = secret is None and not listed and not pardoned and _deleted_early(case, token, deletion)
    dead_since = None if case.valid(id) else token.dead_since or case.now
    return token.but(revoked=listed, deleted_early=early, dead_since=dead_since)


def _read_secret(case: Case, token: memory.Token, secret: observation.TokenSecret) -> memory.Token:
    stamped = secret.stamp.born if secret.stamp else None
    born = min(token.born, secret.created, stamped or secret.created)
    replaced = token.replaced if token.expires == secret.expires else token.expires
    if replaced and abs(case.now - replaced) > _cleaner_margin(case):
        replaced = None
    return token.but(
        origin=secret.origin, born=born, seen=True, expires=secret.expires, replaced=replaced
    )


def _supplied_by_user(case: Case, id: str) -> bool:
    """Rule 9, for a token whose description we never saw."""
    config = case.config
    in_spec = config is not None and config.token is not None and config.token.id == id
    return id in case.seen.copied or bool(in_spec and config and config.foreign_manager)


def _deleted_early(case: Case, token: memory.Token, deletion: observation.Deletion | None) -> bool:
    """Rule 8: it went too soon for the cleaner to have taken it."""
    if token.deleted_early:
        return True
    if token.expires is None or token.origin == Origin.USER:
        return False
    at, replaced = (deletion.at, deletion.replaced) if deletion else (case.now, token.replaced)
    return at < token.expires - _cleaner_margin(case) and (replaced is None or at < replaced)


def _cleaner_margin(case: Case) -> dt.timedelta:
    return case.settings.ttl / 6
