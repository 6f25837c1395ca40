"""A Key Vault's secrets, with soft-delete."""

import dataclasses
import secrets

from lab.clouds import rest
from lab.support.objects import Json

_MAX_VALUE = 25_600


@dataclasses.dataclass
class Vault:
    url: str
    secrets: dict[str, Json] = dataclasses.field(default_factory=dict, repr=False)
    deleted: dict[str, Json] = dataclasses.field(default_factory=dict, repr=False)

    def get(self, name: str) -> Json:
        return _find(self.secrets, name)

    def get_deleted(self, name: str) -> Json:
        return _without_value(_find(self.deleted, name))

    def set(self, name: str, body: Json) -> Json:
        if name in self.deleted:
            raise rest.AzureError(409, "Conflict")
        if len(body["value"]) > _MAX_VALUE:
            raise rest.AzureError(400, "BadParameter")
        version = f"{self.url}/secrets/{name}/{secrets.token_hex(16)}"
        self.secrets[name] = body | {"id": version, "attributes": {"enabled": True}}
        return self.secrets[name]

    def delete(self, name: str) -> Json:
        self.deleted[name] = self.get(name) | {"recoveryId": f"{self.url}/deletedsecrets/{name}"}
        del self.secrets[name]
        return self.get_deleted(name)

    def recover(self, name: str) -> Json:
        self.secrets[name] = _find(self.deleted, name)
        del self.deleted[name], self.secrets[name]["recoveryId"]
        return _without_value(self.secrets[name])


def _find(among: dict[str, Json], name: str) -> Json:
    if name not in among:
        raise rest.AzureError(404, "SecretNotFound")
    return among[name]


def _without_value(secret: Json) -> Json:
    return {key: value for key, value in secret.items() if key != "value"}
