"""The chart as Argo CD and Flux use it: rendered again and again, and inside another chart."""

import shutil

import pytest
import yaml

from lab.support import objects
from tests.deploy import chart

BUNDLED = {"temporal": {"address": "", "bundled": {"enabled": True}}}
OPTIONAL = {key: value for key, value in chart.EVERYTHING.items() if key != "temporal"}
ALL = objects.merge(chart.REQUIRED, OPTIONAL, BUNDLED)


def template(path, values, *arguments, release=chart.RELEASE):
    result = chart.helm("template", release, path, *arguments, values=values)
    assert result.returncode == 0, result.stderr
    return result.stdout


def manifests(text):
    return list(filter(None, yaml.safe_load_all(text)))


def keys_given_twice(node):
    if isinstance(node, yaml.MappingNode):
        keys = [key.value for key, _ in node.value]
        yield from (key for key in set(keys) if keys.count(key) > 1)
        for _, value in node.value:
            yield from keys_given_twice(value)


@pytest.fixture
def parent(tmp_path):
    """A chart that depends on ours, whose version is as Flux would write it."""
    ours = shutil.copytree(chart.CHART, tmp_path / "charts/tokenkeeper")
    described = yaml.safe_load((ours / "Chart.yaml").read_text()) | {"version": "9.0.0+0123abc"}
    (ours / "Chart.yaml").write_text(yaml.safe_dump(described))
    needed = {"name": "tokenkeeper", "version": "*", "condition": "tokenkeeper.enabled"}
    own = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [needed]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(own))
    return tmp_path


def test_it_renders_the_same_every_time():
    assert template(chart.CHART, ALL) == template(chart.CHART, ALL, "--is-upgrade")


def test_a_parent_chart_may_have_globals_and_turn_it_off(parent):
    values = {"global": {"domain": "example"}, "tokenkeeper": ALL}
    inside = manifests(template(parent, values))

    assert len(inside) == len(manifests(template(chart.CHART, ALL)))
    assert {each["metadata"]["labels"]["helm.sh/chart"] for each in inside} == {
        "tokenkeeper-9.0.0_0123abc"
    }
    assert manifests(template(parent, {"tokenkeeper": {"enabled": False}})) == []


def test_a_new_chart_version_does_not_restart_the_bundled_temporal(parent):
    before, after = (
        chart.one(manifests(template(path, ALL)), "StatefulSet")["spec"]
        for path in (chart.CHART, parent / "charts/tokenkeeper")
    )
    assert before == after


def test_common_labels_are_on_every_object_and_pod_and_change_no_selector():
    common = {"team": "platform", "release": "common", "app.kubernetes.io/name": "other"}
    text = template(chart.CHART, ALL | {"commonLabels": common, "podLabels": {"team": "platform"}})
    labelled = manifests(text)
    pods = [each["spec"]["template"] for each in labelled if objects.dig(each, "spec.template")]

    assert len(pods) == 2
    for each in (*labelled, *pods):
        assert each["metadata"]["labels"]["team"] == "platform"
        assert each["metadata"]["labels"]["app.kubernetes.io/name"] != "other"
    assert chart.one(labelled, "ServiceMonitor")["metadata"]["labels"]["release"] == "prometheus"
    assert [objects.dig(each, "spec.selector") for each in labelled] == [
        objects.dig(each, "spec.selector") for each in manifests(template(chart.CHART, ALL))
    ]
    assert [key for node in yaml.compose_all(text) for key in keys_given_twice(node)] == []


def test_an_extra_object_is_taken_as_it_is_and_a_string_is_a_template():
    literal = {"apiVersion": "v1", "kind": "Secret", "stringData": {"a": "{{ $labels.pod }}"}}
    templated = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-extra"
    rendered = chart.render({"extraObjects": [literal, templated]})

    assert chart.one(rendered, "Secret") == literal
    assert chart.one(rendered, "ConfigMap")["metadata"] == {"name": "tokenkeeper-extra"}


def test_the_longest_release_name_leaves_room_for_what_kubernetes_appends():
    rendered = manifests(template(chart.CHART, ALL, release="r" * 53))

    assert len(chart.one(rendered, "StatefulSet")["metadata"]["name"]) <= 52
    assert len({each["metadata"]["name"] for each in rendered if each["kind"] == "Service"}) == 2
