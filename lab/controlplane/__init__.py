"""Real Kubernetes control planes, as loopback processes."""

from lab.controlplane.audit import Write
from lab.controlplane.home import WORKER_USER, Home
from lab.controlplane.kubeadm import Join
from lab.controlplane.server import ApiServer
from lab.controlplane.workload import Workload

__all__ = ["WORKER_USER", "ApiServer", "Home", "Join", "Workload", "Write"]
