"""Stand-ins for the Cluster API controllers that the worker runs beside, faults included."""

from lab.upstream.bootstrap import VERSIONS, Bootstrap, Rotation
from lab.upstream.controller import Controller, Failure
from lab.upstream.core import Core

__all__ = ["VERSIONS", "Bootstrap", "Controller", "Core", "Failure", "Rotation"]
