"""The workflow and its activities in miniature: the real rules, on a simulated world."""

import dataclasses
import datetime as dt

from activities import providers
from tests.simulation.world import SETTINGS, UserData, value
from tokenkeeper import observation, owner_state, owners, plans, reasons, rules, stamps
from tokenkeeper.plans import Task, Verb

JOB_TIME = dt.timedelta(seconds=2)
STORE = "aws-ssm:/pool"
KINDS = {"aws": "AWSMachinePool", "split": "AWSMachinePool", "other": "OtherMachinePool"}


class Keeper:
    def __init__(self, world):
        self.world = world
        self.up, self.signal, self.left_management = True, None, None
        """`left_home` is the management cluster that the workflow stays with while the owner is on
        its way.
        """
        self.forget()

    def forget(self):
        """Temporal is lost, or the workflow has finished."""
        self.state = owner_state.OwnerState()
        self.requeue = self.job = self.outcome = self.left_management = None

    def next_event(self):
        times = (self.requeue, self.job and self.job.issued_at + JOB_TIME)
        return min(filter(None, times), default=None) if self.up else None

    def tick(self):
        world = self.world
        if not self.up:
            return
        if self.job and self.job.issued_at + JOB_TIME <= world.now:
            job, self.job = self.job, None
            self.outcome = self.run(job)
        if (
            world.changed
            or self.outcome
            or self.signal
            or (self.requeue and self.requeue <= world.now)
        ):
            world.changed = False
            self.round()

    def round(self):
        hints = plans.Hints(
            signal=self.signal,
            outcome=self.outcome,
            job_running=self.job is not None,
            spare_token=self.world.new_id(),
        )
        self.signal = self.outcome = None
        for _ in range(4):
            plan = rules.decide(self.observe(hints), self.state, hints, SETTINGS)
            self.state, hints = plan.state, hints.spent()
            if not plan.writes:
                break
            for write in plan.writes:
                self.write(write)
        else:
            raise AssertionError(f"the writes do not settle: {plan.writes}")
        self.job, self.requeue = self.job or plan.job, plan.wake_at
        if plan.done:
            self.forget()

    def observe(self, hints, found=None):
        world = self.world
        gone = world.deleted or self.left_management is not None
        sighted = (
            hints.outcome and hints.outcome.observed_data and hints.outcome.observed_data.token
        )
        named = set() if gone else {world.spec, world.data.token}
        stamped = {id for id, secret in world.secrets.items() if secret.stamp}
        ids = {*named, *stamped, *self.state.tokens, sighted} - {None}
        secrets = {id: world.secrets[id] for id in ids & world.secrets.keys()}
        deletions = {id: world.deletions[id] for id in ids & world.deletions.keys()}
        owner = None if gone else self.owner()
        return observation.Observation(
            key=world.key,
            management_id=self.left_management or world.management,
            now=world.now,
            skew=world.skew,
            cluster=None if self.left_management else observation.Cluster(paused=world.paused),
            owner=owner,
            limits=providers.limits(owner and owner.infrastructure, SETTINGS),
            config=owner and self.config(),
            data=owner and self.data(),
            left_for_move=self.left_management is not None if gone else None,
            workload=observation.Workload(
                id="workload",
                secrets=secrets,
                deletions=deletions,
                revoked=frozenset(ids & world.revoked),
                signed=frozenset(secrets),
                nodes=tuple(
                    observation.Node(name=each.id, created=each.launched, provider_id=each.id)
                    for each in world.instances
                    if each.joined and each.listed
                ),
            ),
            values={id: value(id) for id in {*named, *secrets, *deletions, found} - {None}},
        )

    def owner(self):
        world = self.world
        listed = tuple(each.id for each in world.instances if each.listed)
        provisioned = world.has_status and world.provisioned_at is not None
        kind = KINDS.get(world.shape, "AzureMachinePool")
        return observation.Owner(
            key=world.key,
            uid=world.uid,
            cluster="cluster",
            created=world.created,
            config="config",
            infrastructure=owners.Reference("infrastructure", kind, "pool"),
            has_status=world.has_status,
            provisioned=provisioned,
            provisioned_at=world.provisioned_at - world.skew if provisioned else None,
            provider_ids=listed,
            node_refs=world.node_refs,
            replicas=len(listed) if world.is_pool else 1,
            store=STORE if world.shape == "split" else None,
            fingerprint=str(world.data.provisioning),
        )

    def config(self):
        spec = self.world.spec
        return observation.Config(
            name="config",
            token=spec and value(spec),
            file_discovery=spec is None,
            ready=self.world.has_status,
            data_secret="data",
        )

    def data(self):
        data = self.world.data
        return observation.Data(
            name="data",
            digest=data.digest,
            fingerprint=str(data.provisioning),
            token=data.token and value(data.token),
        )

    def write(self, write):
        world = self.world
        match write.verb:
            case Verb.RECORD_REVOCATION:
                world.revoked.add(write.token)
            case Verb.DELETE:
                world.remove(write.token)
            case Verb.RESTORE:
                world.put(
                    write.token, expires=write.expires, stamp=write.stamp, origin=write.origin
                )
            case Verb.DISARM:
                world.update(write.token, armed=False, stamp=write.stamp)
            case _:
                world.update(write.token, expires=write.expires, stamp=write.stamp)

    def run(self, job):
        world = self.world
        in_management = job.task in (Task.NUDGE, Task.FINGERPRINT) or (
            job.task == Task.ROTATE and not job.store
        )
        assert not (in_management and job.despite_pause), "a write to a paused management cluster"
        if job.task == Task.ERASE:
            world.stored = None
            return plans.Outcome(job=job, wrote=True)
        if world.deleted or (world.paused and job.task != Task.INSPECT and not job.despite_pause):
            return plans.Outcome(job=job)
        if not in_management and (world.shape == "other" or not world.cloud_up):
            reason = "ProviderUnsupported" if world.shape == "other" else "CloudUnavailable"
            return plans.Outcome(job=job, problem=reasons.Finding(reason=reason, message=""))
        return getattr(self, job.task.lower())(job)

    def inspect(self, job):
        world = self.world
        held = UserData(0, world.stored) if job.store else world.template
        observed_data = self.observed_data(held)
        if world.shape == "azure-untagged":
            observed_data = plans.ObservedUserData()
        elif world.shape == "azure" and not self.can_guess(held):
            observed_data = plans.ObservedUserData(digest=held.digest)
        outcome = plans.Outcome(job=job, observed_data=observed_data)
        if observed_data.token:
            hints = plans.Hints(outcome=outcome)
            plan = rules.decide(
                self.observe(hints, observed_data.token), self.state, hints, SETTINGS
            )
            for write in plan.writes:
                if (write.verb, write.token) == (Verb.RESTORE, observed_data.token):
                    self.write(write)
        return outcome

    def can_guess(self, held):
        world = self.world
        known = held.token in world.secrets or held.token in world.deletions
        return held == world.data or (known and held.provisioning == world.data.provisioning)

    def publish(self, job):
        world = self.world
        if world.data.token and world.data.token not in world.secrets:
            return plans.Outcome(job=job)
        self.on_publish(job)
        world.publish()
        return plans.Outcome(job=job, observed_data=self.observed_data(world.data), wrote=True)

    def on_publish(self, job):
        """For the invariants to look at a publish before it happens."""

    def rotate(self, job):
        world = self.world
        if not job.store and world.data.token != job.replaces:
            return plans.Outcome(job=job)
        expires = world.now + (SETTINGS.hold if job.store else SETTINGS.ttl)
        stamp = stamps.Stamp(
            owner=str(world.key),
            management_id=world.management,
            at=world.now,
            action=Verb.MINT,
            held=expires if job.store else None,
        )
        world.put(job.token, expires=expires, stamp=stamp)
        if job.store:
            world.stored = job.token
            return plans.Outcome(
                job=job, observed_data=self.observed_data(UserData(0, job.token)), wrote=True
            )
        world.spec, world.data = job.token, dataclasses.replace(world.data, token=job.token)
        return plans.Outcome(job=job, wrote=True)

    def nudge(self, job):
        self.world.publish()
        return plans.Outcome(
            job=job, observed_data=plans.ObservedUserData(digest=self.world.data.digest), wrote=True
        )

    @staticmethod
    def observed_data(data):
        return plans.ObservedUserData(
            digest=data.digest,
            identified=True,
            token=data.token,
            fingerprint=str(data.provisioning),
        )
