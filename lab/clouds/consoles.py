"""What AWS shows of a boot, where moto has one fixed console and no scaling activity."""

import base64
import collections
from xml.sax import saxutils

from werkzeug import wrappers

from lab.clouds import corrections
from lab.support import objects

_KEPT = 64 * 1024


class Consoles:
    def __init__(self) -> None:
        self.outputs: dict[str, bytes] = {}
        """By instance ID."""
        self.nitro = True
        self._activities = collections.defaultdict[str, list[str]](list)

    def note_launch(self, group: str, error: str = "") -> None:
        fields = {
            "Description": "Launching a new EC2 instance.",
            "StartTime": objects.now().isoformat(),
            "StatusCode": "Failed" if error else "Successful",
            "StatusMessage": saxutils.escape(error),
        }
        self._activities[group].insert(0, "".join(f"<{k}>{v}</{k}>" for k, v in fields.items()))

    def answer(self, form: corrections.Form) -> wrappers.Response | None:
        """None if the request is about something else."""
        action = form.get("Action")
        if action == "GetConsoleOutput":
            if form.get("Latest") == "true" and not self.nitro:
                raise corrections.AwsError("UnsupportedOperation")
            output = base64.b64encode(self.outputs.get(form["InstanceId"], b"")[-_KEPT:]).decode()
            body = f"<output>{output}</output>" if output else ""
        elif action == "DescribeScalingActivities":
            listed = self._activities[form["AutoScalingGroupName"]]
            members = "".join(f"<member>{each}</member>" for each in listed)
            body = f"<{action}Result><Activities>{members}</Activities></{action}Result>"
        else:
            return None
        return wrappers.Response(f"<{action}Response>{body}</{action}Response>")
