"""Cluster API's real controllers and clusterctl, in place of the lab's stand-ins.

`LAB_UPSTREAM` names a folder with a subfolder for each release, such as `v1.14.0`, that holds the
programs `core`, `kubeadm-bootstrap` and `clusterctl`. `clouds` adds the real CAPA and CAPZ.
"""

from lab.upstream.real.managers import AGENT
from lab.upstream.real.releases import VARIABLE, Release
from lab.upstream.real.scenes import RealScene
from lab.upstream.real.servers import RealLab

__all__ = ["AGENT", "VARIABLE", "RealLab", "RealScene", "Release"]
