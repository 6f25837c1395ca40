"""One story on the lab: the single object that a test, a demo case or a benchmark works with.

A scene has its own namespace in Kubernetes and in Temporal, so many can run at once.
"""

import contextlib
import functools
import json
import secrets
import shutil
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from lab import (
    controlplane,
    kinds,
    kube,
    leaks,
    objects,
    owners,
    proxy,
    recorder,
    tokens,
    upstream,
    wait,
    worker,
)
from lab.cluster import Cluster
from lab.controlplane import workload
from lab.lab import Lab
from lab.move import Move
from lab.objects import Json
from lab.temporal import Namespace


class Scene:
    """A Cluster with upstream's stand-ins running, and no worker yet. Use it as a context manager.

    `private` names the parts of the lab ("home", "target", "workload", "temporal") that the scene
    starts for itself, so that it may stop them. `ttl` is in seconds. Give an exact `namespace`
    only on a lab that nobody else uses.
    """

    def __init__(
        self,
        lab: Lab,
        *,
        api_version: str = "v1beta2",
        version: str | None = None,
        ttl: float = 12,
        private: Collection[str] = (),
        dynamic_config: Mapping[str, object] | None = None,
        name: str = "scene",
        namespace: str | None = None,
    ) -> None:
        self.lab, self.api_version, self.ttl = lab, api_version, ttl
        self.version = version or ("v1.7.4" if api_version == "v1beta1" else "v1.14")
        self.namespace = namespace or f"{name}-{secrets.token_hex(3)}"
        self.directory = lab.directory / self.namespace
        self.clusters: list[Cluster] = []
        self.workers: list[worker.Worker] = []
        self.stand_ins: dict[controlplane.Home, tuple[upstream.Bootstrap, upstream.Core]] = {}
        self.outputs: list[subprocess.CompletedProcess[str]] = []
        self.secrets: dict[str, str] = {}
        """What `leaks` looks for, with a description of each. Add cloud credentials here."""
        self.cleanup = contextlib.ExitStack()
        self._home_part = "legacy" if api_version == "v1beta1" else "home"
        self._private = {self._home_part if part == "home" else part for part in private}
        if dynamic_config:
            self._private.add("temporal")
        self._dynamic_config = dynamic_config
        self._temporals: list[Namespace] = []
        self._token_ids: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()

    @property
    def home(self) -> controlplane.Home:
        """The home of the scene's Cluster, which changes in a move. `source` does not."""
        return self.cluster.home

    @property
    def target(self) -> controlplane.Home:
        return self._lab_with("target").target

    @property
    def bootstrap(self) -> upstream.Bootstrap:
        return self.stand_ins[self.home][0]

    @property
    def core(self) -> upstream.Core:
        return self.stand_ins[self.home][1]

    @functools.cached_property
    def temporal(self) -> Namespace:
        return self.new_temporal()

    def new_temporal(self) -> Namespace:
        """Return another Temporal namespace, which to a worker is an empty Temporal."""
        namespace = self._lab_with("temporal").temporal.namespace()
        self._temporals.append(namespace)
        return namespace

    def add_cluster(
        self,
        name: str,
        *,
        infrastructure: Json | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Cluster:
        home = self.home if self.clusters else self.source
        added = Cluster(
            home, self.workload, self.namespace, name, infrastructure=infrastructure, labels=labels
        )
        self.clusters.append(added)
        return added

    def add_home(self, home: controlplane.Home) -> None:
        """Run the stand-ins for this scene's namespace in a home, and clean up there after."""
        if home in self.stand_ins:
            return
        home.ensure_namespace(self.namespace)
        configs = home.kube.watch(home.path("KubeadmConfig", self.namespace), self._note_token)
        self.cleanup.callback(configs.stop)
        self.stand_ins[home] = (
            upstream.Bootstrap(home, self.namespace, self.ttl, self.version),
            upstream.Core(home, self.namespace),
        )
        self._start_upstream(home)

    def move(self, target: controlplane.Home | None = None, *, preconditions: bool = True) -> Move:
        """Prepare a move: by default to the lab's target, or from there back to the source."""
        target = target or (self.target if self.home is self.source else self.source)
        self.add_home(target)
        return Move(
            self.home, target, self.namespace, clusters=self.clusters, preconditions=preconditions
        )

    def proxy_home(self, *, clock_offset: float = 0) -> proxy.Proxy:
        """Return a proxy for the home. Pass it to `start_worker` in the home's place."""
        return self.cleanup.enter_context(proxy.Proxy(self.home, clock_offset=clock_offset))

    def proxy_workload(self, *, clock_offset: float = 0) -> proxy.Proxy:
        """Return a proxy for the workload, with the Cluster's kubeconfig Secret pointed at it."""
        started = self.cleanup.enter_context(proxy.Proxy(self.workload, clock_offset=clock_offset))
        self.cluster.set_kubeconfig(url=started.url)
        return started

    def start_worker(
        self,
        *homes: controlplane.Home | proxy.Proxy | Path,
        temporal: Namespace | None = None,
        env: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
        ready: bool = True,
        **settings: object,
    ) -> worker.Worker:
        """Run the product on this namespace: by default in the Cluster's home."""
        started = worker.Worker(
            [_kubeconfig(home) for home in homes or [self.home]],
            temporal or self.temporal,
            namespace=self.namespace,
            settings={"ttl": f"{self.ttl:g}s", **settings},
            env=env,
            arguments=arguments,
            directory=self.directory / f"worker-{len(self.workers)}",
        )
        self.workers.append(started)
        return started.start(ready=ready)

    def cli(
        self,
        *arguments: str | Path,
        home: controlplane.Home | proxy.Proxy | Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        **settings: object,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command against the home and the scene's Temporal. Pass `-n` yourself."""
        result = worker.cli(
            *arguments,
            kubeconfig=_kubeconfig(home or self.home),
            temporal_namespace=self.temporal,
            settings={"ttl": f"{self.ttl:g}s", **settings},
            env=env,
            directory=self.directory,
            timeout=timeout,
        )
        self.outputs.append(result)
        return result

    def status(self, owner: owners.Owner) -> Json | None:
        return self.temporal.status(owner.workflow_id)

    def wait_for(self, owner: owners.Owner, *, timeout: float = 30, **fields: object) -> Json:
        """Wait until the owner's status has these fields, such as `state` and `reason`."""

        def matching() -> Json | None:
            status = self.status(owner)
            return status if status and fields.items() <= status.items() else None

        try:
            return wait.until(matching, f"{owner} to have {fields}", timeout)
        except wait.WaitError as error:
            raise wait.WaitError(f"{error}; its status is {self.status(owner)}") from None

    def events(self, home: controlplane.Home | None = None) -> list[Json]:
        home = home or self.home
        return home.kube.items(home.path("Event", self.namespace))

    def token_ids(self) -> set[str]:
        """Return every token that was in a config here, or was written for a Cluster here."""
        users = {each.user for each in self.clusters}
        writes = self.workload.writes(resource="secrets")
        names = {write.name for write in writes if write.user in users and write.name}
        return self._token_ids | {name.removeprefix(tokens.NAME_PREFIX) for name in names}

    def watch_tokens(self) -> recorder.TokenRecorder:
        """Record what happens to this scene's tokens from now on."""
        started = recorder.TokenRecorder(self.workload, self.token_ids)
        self.cleanup.callback(started.stop)
        return started

    def leaks(self) -> list[leaks.Leak]:
        """Search everything that the product has said for token secrets and kubeconfig keys."""
        wanted = dict(self.secrets)
        for change in self._recorder.changes():
            wanted[change.token.secret] = f"the secret of token {change.token.id}"
        kubeconfigs = [text for each in self.clusters for text in each.kubeconfigs]
        kubeconfigs += [home.worker_kubeconfig.read_text() for home in self.stand_ins]
        for key in leaks.kubeconfig_keys("\n".join(kubeconfigs)):
            wanted[key] = "a kubeconfig's key"
        return leaks.find(wanted, self._product_texts())

    def _product_texts(self) -> dict[str, str]:
        texts = {}
        for each in self.workers:
            texts[f"the log of {each.directory.name}"] = each.log()
            texts[f"the metrics of {each.directory.name}"] = each.metrics()
        for index, result in enumerate(self.outputs):
            texts[f"the output of command {index}"] = result.stdout + result.stderr
        for home in self.stand_ins:
            with kube.ignoring(0):
                texts[f"the Events in {home.directory.name}"] = json.dumps(self.events(home))
        for namespace in self._temporals:
            if not namespace.server.running:
                namespace.server.start()
            for run, text in namespace.histories():
                texts[f"the history of {run.id}, run {run.run_id}"] = text
        return texts

    def _set_up(self) -> None:
        self.directory.mkdir()
        self.cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self._own_lab = self.cleanup.enter_context(
            Lab(
                self._private,
                schemas=self.lab.schemas,
                dynamic_config=self._dynamic_config,
                directory=self.directory,
            )
        )
        servers = self._lab_with(self._home_part)
        self.source = servers.legacy if self._home_part == "legacy" else servers.home
        self.workload = self._lab_with("workload").workload
        self.cleanup.callback(self._tear_down)
        self._recorder = self.watch_tokens()
        self.add_home(self.source)
        self.cluster = self.add_cluster("cluster")

    def _tear_down(self) -> None:
        for each in self.workers:
            each.kill()
        for home, controllers in self.stand_ins.items():
            for controller in controllers:
                controller.stop()
            with kube.ignoring(0):
                home.empty_namespace(self.namespace)
        for namespace in self._temporals:
            if namespace.server.running:
                namespace.terminate_all()
        with kube.ignoring(0):
            for token_id in self.token_ids():
                self.workload.delete_token(token_id)
            selector = f"{owners.NODE_LABEL}={self.namespace}"
            self.workload.kube.delete(workload.NODES, labelSelector=selector)

    def _start_upstream(self, home: controlplane.Home) -> None:
        for controller in self.stand_ins[home]:
            controller.start()

    def _lab_with(self, part: str) -> Lab:
        return self._own_lab if part in self._private else self.lab

    def _note_token(self, _event: str, config: Json) -> None:
        token_id, _, secret = objects.dig(config, kinds.TOKEN_FIELD, "").partition(".")
        if token_id.isalnum():
            self._token_ids.add(token_id)
            self.secrets[secret] = f"the secret of token {token_id}"


def _kubeconfig(home: controlplane.Home | proxy.Proxy | Path) -> Path:
    if isinstance(home, controlplane.Home):
        return home.worker_kubeconfig
    return home.kubeconfig if isinstance(home, proxy.Proxy) else home
