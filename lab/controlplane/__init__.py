"""Real Kubernetes control planes, as loopback processes."""

from lab.controlplane.audit import Write
from lab.controlplane.kubeadm import Join
from lab.controlplane.management import WORKER_USER, Management
from lab.controlplane.server import ApiServer
from lab.controlplane.workload import Workload

__all__ = ["WORKER_USER", "ApiServer", "Join", "Management", "Workload", "Write"]
