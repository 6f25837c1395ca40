import datetime as dt
import math

import pytest

from activities import providers
from activities.providers.azure import identities
from lab.clouds import azure, capz, certificates, compute, rest
from lab.clouds.server import Fault
from tokenkeeper import models, publication, userdata
from tokenkeeper.reasons import Reason


async def publish(management, data=None):
    await (await providers.template(management.pool())).write(data or management.second)


async def read(management):
    return await (await providers.template(management.pool())).read()


def identity(management):
    return management.objects["AzureClusterIdentity", "team", "sp"]["spec"]


async def test_a_publish_sets_the_data_and_its_receipt_and_keeps_other_tags(management, scale_set):
    scale_set.tags["cost-centre"] = "7"
    scale_set.launch()
    await publish(management)
    assert scale_set.launch() == management.second
    assert (await read(management)).receipt == userdata.digest(management.second)
    assert (scale_set.tags["cost-centre"], scale_set.rollouts) == ("7", [])


async def test_no_tag_is_added_where_capz_keeps_none(management, scale_set):
    del scale_set.tags[capz.HASH_TAG]
    await publish(management)
    assert (await read(management)).receipt is None
    assert (scale_set.launch(), len(scale_set.tags)) == (management.second, 1)


async def test_a_matching_receipt_makes_no_update(management, scale_set, on_azure):
    await publish(management, management.first)
    assert on_azure.writes == []


async def test_an_operation_is_awaited_within_azures_fifteen_polls_a_minute(management, scale_set):
    scale_set.operation_seconds = 4
    await publish(management)
    assert not scale_set.operation.running
    assert scale_set.operation.polls <= 2


async def test_a_read_reports_the_capacity_a_surge_and_a_missing_identity(management, scale_set):
    scale_set.scale(2)
    assert (await read(management)).facts == publication.Facts(capacity=2)
    scale_set.update(None, None, compute.FIRST_IMAGE | {"version": "2.0.0"})
    scale_set.identity = None
    facts = publication.Facts(capacity=2, surging=True, lacks_identity=True)
    assert (await read(management)).facts == facts


@pytest.mark.parametrize(
    ("mode", "may_list", "in_use"),
    [("Uniform", True, 2), ("Uniform", False, 6), ("Flexible", True, 0)],
)
async def test_the_models_in_use_are_bounded_even_if_the_role_hides_the_instances(
    management, scale_set, on_azure, monkeypatch, mode, may_list, in_use
):
    monkeypatch.setattr(on_azure.resources, "may_list_instances", may_list)
    scale_set.orchestration_mode = mode
    scale_set.scale(3)
    await publish(management)
    scale_set.scale(6)
    holding = await read(management)
    assert models.counted(holding.facts, holding.instances, ()).models_in_use == in_use


async def test_data_may_not_change_while_a_capz_without_the_tag_would_lower_the_capacity(
    management, scale_set, refused
):
    scale_set.scale(3)
    management.machine_pool["metadata"]["annotations"] = {capz.HASH_ANNOTATION: "left over"}
    await providers.check_data_change(management.pool(replicas=2))
    del scale_set.tags[capz.HASH_TAG]
    await providers.check_data_change(management.pool(replicas=3))
    check = providers.check_data_change(management.pool(replicas=2))
    await refused(check, Reason.CAPACITY_ABOVE_REPLICAS)
    management.secrets.clear()
    await providers.check_data_change(management.pool(replicas=2))


@pytest.mark.parametrize(
    "state",
    [
        {"orchestration_mode": "Flexible", "upgrade_mode": None},
        {"operation": compute.Operation(error="VMExtensionProvisioningError")},
    ],
    ids=["flexible", "failed"],
)
async def test_a_flexible_or_failed_set_is_published_to(management, scale_set, state):
    vars(scale_set).update(state)
    await publish(management)
    assert scale_set.launch() == management.second


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"upgrade_mode": "Automatic"}, Reason.UPGRADE_MODE_UNSAFE),
        ({"upgrade_mode": "Rolling"}, Reason.UPGRADE_MODE_UNSAFE),
        ({"upgrade_mode": None}, Reason.UPGRADE_MODE_UNSAFE),
        ({"operation": compute.Operation(ends=math.inf)}, Reason.CLOUD_BUSY),
    ],
)
async def test_an_unsafe_set_is_read_but_not_written(
    management, scale_set, on_azure, refused, state, reason
):
    vars(scale_set).update(state)
    await read(management)
    await refused(publish(management), reason)
    assert on_azure.writes == []


async def test_an_operation_that_a_paused_capz_still_lists_is_not_waited_for(management, scale_set):
    management.machine_pool["status"] = {"longRunningOperationStates": [{}]}
    await (await providers.template(management.pool(paused=True))).write(management.second)
    assert scale_set.launch() == management.second


def provider_id(old, new):
    def change(management, scale_set):
        management.machine_pool["spec"]["providerID"] = f"azure://{scale_set.id}".replace(old, new)

    return change


REFUSALS = {
    "no ownership tag": (lambda h, s: s.tags.clear(), Reason.CLOUD_RESOURCE_NOT_OWNED),
    "another subscription": (provider_id("2222-", "3333-"), Reason.CLOUD_RESOURCE_NOT_OWNED),
    "a path in the ID": (provider_id("/group/", "/../"), Reason.CLOUD_RESOURCE_NOT_OWNED),
    "no such set": (provider_id("/group/", "/other/"), Reason.CLOUD_RESOURCE_MISSING),
    "no ID yet": (lambda h, s: h.machine_pool["spec"].clear(), Reason.CLOUD_RESOURCE_MISSING),
    "oversize data": (lambda h, s: setattr(h, "second", b"x" * 65_536), Reason.USER_DATA_TOO_LARGE),
    "CAPZ at work": (
        lambda h, s: h.machine_pool.update(status={"longRunningOperationStates": [{}]}),
        Reason.CLOUD_BUSY,
    ),
    "no allowedNamespaces": (
        lambda h, s: identity(h).pop("allowedNamespaces"),
        Reason.IDENTITY_NOT_ALLOWED,
    ),
    "an empty selector": (
        lambda h, s: identity(h).update(allowedNamespaces={"selector": {}}),
        Reason.IDENTITY_NOT_ALLOWED,
    ),
    "a path as tenant": (lambda h, s: identity(h).update(tenantID="../x"), Reason.IDENTITY_INVALID),
    "no Secret": (lambda h, s: h.secrets.clear(), Reason.IDENTITY_INVALID),
    "no certificate": (
        lambda h, s: identity(h).update(type="ServicePrincipalCertificate"),
        Reason.IDENTITY_INVALID,
    ),
    "an unknown client": (lambda h, s: identity(h).update(clientID="x"), Reason.CLOUD_DENIED),
    "a wrong secret": (
        lambda h, s: h.secrets["team", "sp"].update(clientSecret=b"outdated"),
        Reason.CLOUD_DENIED,
    ),
    "an untrusted server": (lambda h, s: h.settings.pop("azure_ca_file"), Reason.CLOUD_UNAVAILABLE),
}


@pytest.mark.parametrize("case", REFUSALS)
async def test_a_refused_publish_writes_nothing(management, scale_set, on_azure, refused, case):
    arrange, reason = REFUSALS[case]
    arrange(management, scale_set)
    await refused(publish(management), reason)
    assert on_azure.writes == []


@pytest.mark.parametrize(
    "change",
    [{"revision": 2}, {"operation": compute.Operation(ends=math.inf)}],
    ids=["412", "409"],
)
async def test_a_change_between_our_read_and_our_update_wins(
    management, scale_set, on_azure, refused, change
):
    on_azure.before("PATCH", lambda: vars(scale_set).update(change))
    await refused(publish(management), Reason.CLOUD_BUSY)
    assert scale_set.models == [management.first]


@pytest.mark.parametrize(
    ("code", "reason"),
    [("OperationPreempted", Reason.CLOUD_BUSY), ("InvalidParameter", Reason.CLOUD_REJECTED)],
)
async def test_an_operation_that_fails_is_no_publish(management, scale_set, refused, code, reason):
    scale_set.next_error = code
    assert code in str(await refused(publish(management), reason))


@pytest.mark.parametrize(
    ("fault", "reason", "retry_after"),
    [
        (Fault.THROTTLE, Reason.CLOUD_THROTTLED, dt.timedelta(seconds=azure.RETRY_AFTER_SECONDS)),
        (Fault.DENY, Reason.CLOUD_DENIED, None),
        (Fault.HANG, Reason.CLOUD_UNAVAILABLE, None),
    ],
)
async def test_a_failing_cloud_is_reported(
    management, scale_set, on_azure, refused, fault, reason, retry_after
):
    if fault is Fault.HANG:
        management.shorten_timeouts()
    with on_azure.failing(fault):
        assert (await refused(publish(management), reason)).retry_after == retry_after


async def test_an_eleventh_model_in_use_blocks_scaling(management, scale_set):
    for number in range(2, 2 + compute.MAX_MODELS):
        scale_set.launch()
        await publish(management, management.data(number))
    with pytest.raises(rest.AzureError):
        scale_set.launch()


@pytest.mark.parametrize(
    ("spec", "settings", "sign_in"),
    [
        ({}, {}, ("cluster", "secret")),
        ({}, {"cloud_identity": "own"}, (azure.WORKER, "secret")),
        ({"type": "WorkloadIdentity"}, {}, ("cluster", "assertion")),
        ({"type": "UserAssignedMSI"}, {}, (azure.WORKER, "secret")),
        ({"type": "ServicePrincipalCertificate", "certPath": "/x"}, {}, (azure.WORKER, "secret")),
    ],
)
async def test_each_identity_signs_in_once(
    management, scale_set, on_azure, monkeypatch, tmp_path, spec, settings, sign_in
):
    (tmp_path / "token").write_text("a.service.account")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    identity(management).update(spec)
    management.settings |= settings
    await providers.check_credentials(management.pool())
    await publish(management)
    assert on_azure.directory.sign_ins == [sign_in]


async def test_a_certificate_signs_in(management, scale_set, on_azure):
    pair = certificates.self_signed()
    management.secrets["team", "sp"] = {"clientSecret": pair.key + pair.certificate}
    identity(management).update(type="ServicePrincipalCertificate")
    await publish(management)
    assert on_azure.directory.sign_ins == [("cluster", "assertion")]


async def test_a_worker_without_credentials_says_so(management, scale_set, refused, monkeypatch):
    monkeypatch.delenv("AZURE_CLIENT_SECRET")
    identity(management).update(type="WorkloadIdentity")
    await refused(read(management), Reason.CLOUD_CREDENTIALS_MISSING)


async def test_a_sovereign_cloud_has_its_own_endpoints(management, on_azure):
    management.settings = {}
    management.cluster["spec"]["azureEnvironment"] = "AzureChinaCloud"
    assert (await identities.access(management.pool())).cloud == identities.Cloud(
        "https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn", "vault.azure.cn"
    )
