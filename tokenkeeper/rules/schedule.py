"""When the next round is, and whether there is one."""

import datetime as dt
from collections.abc import Iterator, Mapping

from tokenkeeper.observation import Origin
from tokenkeeper.rules import diagnosis, jobs, needs, upkeep
from tokenkeeper.rules.cases import Alarm, Case
from tokenkeeper.settings import Mode


def next_alarm(case: Case, needed: Mapping[str, needs.Need], more: list[Alarm]) -> Alarm:
    alarms = [*more, *_alarms(case, needed)]
    return min(alarm for alarm in alarms if alarm.at > case.now)


def finished(case: Case, needed: Mapping[str, needs.Need], *, leaving: bool) -> bool:
    """Provided that this round has nothing left to write."""
    if case.hints.job_running or jobs.erase_pending(case):
        return False
    gone_at = case.memory.gone_at
    if case.seen.workload is None:
        # A deleted cluster never answers again, and what we held lapses by itself.
        expiries = [token.expires for token in case.memory.tokens.values() if token.expires]
        return (leaving or case.deleted) and all(expires <= case.now for expires in expiries)
    if leaving or (case.memory.yielding and gone_at is not None):
        return True
    if not all(need.over(case.now) for need in needed.values()):
        return False
    if case.deleted or _has_no_token(case):
        return True
    spent = bool(needed) and all(token.spent_at for token in case.memory.tokens.values())
    return (spent or needs.presumed_joined(case)) and not _left_to_delete(case)


def _has_no_token(case: Case) -> bool:
    owner, config = case.owner, case.config
    if owner is None or config is None or case.memory.yielding:
        return False
    return config.ready and not (config.token or config.token_malformed or owner.store)


def _left_to_delete(case: Case) -> bool:
    """A disarmed token is deleted once its Machine has a nodeRef."""
    if case.owner and case.owner.node_refs and case.settled:
        return False
    secrets = filter(None, map(case.secret, case.memory.tokens))
    return case.mode is not Mode.OBSERVE and any(s.origin is Origin.GENERATED for s in secrets)


def _alarms(case: Case, needed: Mapping[str, needs.Need]) -> Iterator[Alarm]:
    settings, move = case.settings, case.memory.move
    yield Alarm(case.now + settings.hold / 2, "routine check")
    yield from filter(None, (upkeep.alarm(case, id, need) for id, need in needed.items()))
    yield from diagnosis.alarms(case, needed)
    if case.seen.troubles or case.memory.yielding:
        # Secrets in the home are not watched, so nothing tells us when one is mended.
        yield Alarm(case.now + settings.ttl / 3, "look again")
    if case.memory.blind_since:
        yield Alarm(case.now + _blind_delay(case, case.memory.blind_since), "look again")
    if move is not None:
        yield Alarm(move.since + settings.move_deadline, "move_deadline")
    if move is not None and not move.paused:
        yield Alarm(move.since + settings.hold, "the announced move has not begun")


def _blind_delay(case: Case, since: dt.datetime) -> dt.timedelta:
    """One failed read must not cost a token its renewal, nor a dead cluster many rounds."""
    expiries = (token.expires for token in case.memory.tokens.values() if token.expires)
    margins = ((expires - case.now) / 2 for expires in expiries if expires > case.now)
    return max(min((case.now - since, *margins)), case.settings.retry_delay)
