"""The chart installed in a scene's management cluster, and a stand-in for the kubelet that runs its
Pod.
"""

from lab import worker
from lab.support import objects, process
from tests.deploy import chart

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

# Without a mount namespace, the Kubernetes client must be told where its two files are.
_SITE_CUSTOMIZE = """\
from kubernetes.aio.config import incluster_config
incluster_config.SERVICE_TOKEN_FILENAME = "{0}/token"
incluster_config.SERVICE_CERT_FILENAME = "{0}/ca.crt"
"""


class Release:
    """`values` apply to every revision. It has a namespace of its own, which is restricted."""

    def __init__(self, scene, image, values=None):
        self.scene, self.image, self.kube = scene, image, scene.management.kube
        self.namespace = f"{scene.namespace}-system"
        self.user = f"system:serviceaccount:{self.namespace}:{chart.RELEASE}"
        self._core = f"/api/v1/namespaces/{self.namespace}"
        own = {
            "settings": {**worker.FAST_SETTINGS, "listen": f"127.0.0.1:{process.free_port()}"},
            "temporal": {"address": scene.temporal.server.address},
        }
        named = {"temporal": {"namespace": scene.temporal.name}}
        self._values = objects.merge(chart.REQUIRED, own, named, values or {})
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.namespace, "labels": labels}
        self.kube.create("/api/v1/namespaces", {"metadata": metadata})
        scene.cleanup.callback(self.helm, "uninstall", "--ignore-not-found")

    def helm(self, command, *arguments, values=None):
        words = (command, chart.RELEASE, *arguments, "--namespace", self.namespace)
        result = chart.helm(*words, values=values, kubeconfig=self.scene.management.kubeconfig)
        assert result.returncode == 0, result.stderr

    def install(self, values=None):
        merged = objects.merge(self._values, values or {})
        self.helm("upgrade", chart.CHART, "--install", values=merged)

    def add_secret(self, name, data):
        encoded = {key: objects.encode(value) for key, value in data.items()}
        self.kube.create(f"{self._core}/secrets", {"metadata": {"name": name}, "data": encoded})

    def may(self, verb, resource, namespace="", name=""):
        """The API server's verdict. A resource is written as for kubectl: machines.GROUP."""
        plural, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": plural}
        spec = {
            "user": self.user,
            "groups": ["system:authenticated", "system:serviceaccounts"],
            "resourceAttributes": {**asked, "namespace": namespace, "name": name},
        }
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.kube.create(reviews, {"spec": spec})["status"]["allowed"]

    def start_pod(self):
        """Runs the container's command, arguments and environment, and waits for its probes."""
        spec = self._admitted_pod()["spec"]
        (container,) = spec["containers"]
        root = self.scene.directory / f"pod-{len(self.scene.workers)}"
        pod = worker.Worker([], None, directory=root)
        self._mount(spec, container, root)
        (root / "sitecustomize.py").write_text(_SITE_CUSTOMIZE.format(f"{root}{SERVICE_ACCOUNT}"))
        mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
        pod.env = {
            # What keeps every process of the lab's away from real clouds.
            **{k: v for k, v in pod.env.items() if "AWS_" in k or "AZURE_" in k},
            "HOME": f"{root}/tmp",
            "TMPDIR": f"{root}/tmp",
            "PYTHONPATH": str(root),
            "KUBERNETES_SERVICE_HOST": process.LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(self.scene.management.port),
            **{
                name: f"{root}{value}" if value.startswith(mounts) else value
                for name, value in self._variables(container)
            },
        }
        program, *arguments = (*container["command"], *container["args"])
        command = [self.image.prefix / "bin" / program, *arguments]
        pod.process = process.Process(command, root / "worker.log", pod.env)
        pod.port = container["ports"][0]["containerPort"]
        self.scene.workers.append(pod)
        pod.start(ready=False)
        probes = [container[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness")]
        pod.process.wait_until(lambda: all(pod.get(p["httpGet"]["path"])[0] == 200 for p in probes))
        return pod

    def exec(self, pod, *arguments):
        return process.run([pod.process.command[0], *arguments], env=pod.env)

    def _admitted_pod(self):
        """Admission checks Pod security, and adds the service account's volume."""
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{chart.RELEASE}"
        template = self.kube.read(path)["spec"]["template"]
        pod = objects.merge(template, {"metadata": {"name": "replica"}})
        return self.kube.request("POST", f"{self._core}/pods", pod, dryRun="All")

    def _variables(self, container):
        for source in container.get("envFrom", ()):
            for name, value in self._secret(source["secretRef"]["name"]).items():
                yield name, value.decode()
        for variable in container["env"]:
            if reference := objects.dig(variable, "valueFrom.secretKeyRef"):
                yield variable["name"], self._secret(reference["name"])[reference["key"]].decode()
            else:
                yield variable["name"], variable.get("value", "")

    def _mount(self, spec, container, root):
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            for source in objects.dig(volumes[mount["name"]], "projected.sources", ()):
                for name, content in self._project(source, spec["serviceAccountName"]).items():
                    (folder / name).write_bytes(content)

    def _project(self, source, account):
        if secret := source.get("secret"):
            data = self._secret(secret["name"])
            return {item["path"]: data[item["key"]] for item in secret["items"]}
        if wanted := source.get("serviceAccountToken"):
            request = {"spec": {"audiences": [wanted["audience"]] if "audience" in wanted else []}}
            issued = self.kube.create(f"{self._core}/serviceaccounts/{account}/token", request)
            self.scene.secrets[issued["status"]["token"]] = "a service account's token"
            return {wanted["path"]: issued["status"]["token"].encode()}
        if "configMap" in source:
            return {"ca.crt": self.scene.management.authority.certificate_path.read_bytes()}
        return {"namespace": self.namespace.encode()}

    def _secret(self, name):
        return objects.secret_data(self.kube.read(f"{self._core}/secrets/{name}"))
