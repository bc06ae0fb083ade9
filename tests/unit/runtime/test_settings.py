"""Settings from a file and the environment, and the message when one is wrong."""

import json
import re
from typing import Annotated

import msgspec
import pytest

from tests.support.settings_files import SETTINGS_FILE
from tonnage.model.patterns import describe_decode_error
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import Settings, load_settings

EXPECTED = {
    "log": {"level": "debug"},
    "scheduler": {"holdSeconds": 45},
    "admission": {"certFile": "/etc/café/tls.crt", "ignoreNamespaces": ["kube-system"]},
}


def settings(sections):
    return msgspec.convert(sections, Settings)


@pytest.fixture
def load(tmp_path):
    def load(content, **environ):
        path = tmp_path / "tonnage.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, environ)

    return load


@pytest.mark.parametrize(
    "content",
    [
        SETTINGS_FILE,
        SETTINGS_FILE.rstrip(),
        SETTINGS_FILE.encode("utf-8-sig"),
        SETTINGS_FILE.replace("\n", "\r\n"),
        SETTINGS_FILE.replace("\n", "\r\n").encode("utf-16"),
        SETTINGS_FILE.replace("\n", "  \n\n"),
        SETTINGS_FILE.replace("45", '"45"'),
        f"---\n{SETTINGS_FILE}...\n",
        msgspec.json.encode(EXPECTED),
    ],
    ids=["plain", "no last newline", "BOM", "CRLF", "UTF-16", "spaces", "quoted", "markers", "JSON"],
)
def test_a_file_reads_the_same_however_it_was_saved(load, content):
    assert load(content) == settings(EXPECTED)


@pytest.mark.parametrize("content", ["", "# nothing\n", "log:\n", "log:\n  level:\n"])
def test_what_is_left_empty_keeps_its_default(load, content):
    assert load(content, TONNAGE_LOG__LEVEL=" ") == load_settings(None, {}) == Settings()


def test_the_environment_overrides_the_file_key_by_key(load):
    found = load(
        SETTINGS_FILE,
        TONNAGE_LOG__FORMAT="text",
        TONNAGE_SCHEDULER__HOLD_SECONDS="2.5",
        TONNAGE_ADMISSION__IGNORE_NAMESPACES="a, b,",
        TONNAGE_NVIDIA__DEFAULT_GPU_NUM="2",
        TONNAGE_NVIDIA__OVERWRITE_ENV="true",
    )
    assert found == settings(
        {
            "log": {"level": "debug", "format": "text"},
            "scheduler": {"holdSeconds": 2.5},
            "admission": {"certFile": "/etc/café/tls.crt", "ignoreNamespaces": ["a", "b"]},
            "nvidia": {"defaultGPUNum": 2, "overwriteEnv": True},
        }
    )


def test_a_short_variable_beats_the_file_and_loses_to_the_full_one(load):
    found = load("kubeClient: {qps: 1, burst: 1}", TONNAGE_KUBE_CLIENT__QPS="3", KUBE_QPS="2", KUBE_BURST="2")
    assert found == settings({"kubeClient": {"qps": 3, "burst": 2}})


def test_the_variables_that_kubernetes_sets_for_our_services_are_not_settings():
    assert load_settings(None, {"TONNAGE_ADMISSION_SERVICE_PORT": "443"}) == Settings()


def test_the_environment_names_the_file_unless_one_is_given(load, tmp_path):
    assert load(SETTINGS_FILE, TONNAGE_CONFIG=str(tmp_path / "missing.yaml")) == settings(EXPECTED)
    assert load_settings(None, {"TONNAGE_CONFIG": str(tmp_path / "tonnage.yaml")}) == settings(EXPECTED)
    with pytest.raises(SettingsError, match=r"missing\.yaml: No such file"):
        load_settings(tmp_path / "missing.yaml", {})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("schedular: {}", "unknown setting 'schedular'; did you mean scheduler?"),
        (
            "scheduler: {hold_seconds: 1}",
            "unknown setting 'scheduler.hold_seconds'; did you mean holdSeconds?",
        ),
        ("log: {7: 1}", "unknown setting 'log.7'; the valid names are level, format"),
        ("log: {level: DEBUG}", "log.level: must be one of debug, info, warning, error"),
        ("scheduler: {nodePolicy: pack}", "scheduler.nodePolicy: must be one of binpack, spread"),
        ("scheduler: {gpuPolicy: pack}", "scheduler.gpuPolicy: it has the unknown policy 'pack'; the valid"),
        ("scheduler: {holdSeconds: 30s}", "scheduler.holdSeconds: must be a number, not text"),
        ("scheduler: {holdSeconds: 0}", "scheduler.holdSeconds: must be more than 0"),
        ("scheduler: {holdSeconds: .nan}", "scheduler.holdSeconds: must be more than 0"),
        ("scheduler: {listen: 'localhost:70000'}", "scheduler.listen: listen must be host:port"),
        ("nvidia: {defaultMemory: 4Gi}", "nvidia.defaultMemory: must be a whole number"),
        ("nvidia: {memoryFactor: true}", "nvidia.memoryFactor: must be a whole number"),
        ("admission: {ignoreNamespaces: [ok, Not OK]}", "with a letter or digit at each end, at [1]"),
        ("scheduler: {name: My_Scheduler}", "scheduler.name: must be made of lower-case letters, digits"),
        ("nats: {url: 'nats:4222'}", "nats.url: must be a URL that starts with nats:// or tls://"),
        ("refit: {serviceAccounts: [agent]}", "refit.serviceAccounts: must be namespace/name"),
        ("devices: {custom: [{name: a b, resourceCountName: a/b}]}", "must be up to 40 letters, digits"),
        ('log: {level: "\\UFFFFFFFF"}', "a value cannot be read"),
        ("log: {level: info}\nlog: {format: text}", "line 2: 'log' is set twice"),
        ("log:\n  level: info\n  level: debug", "line 3: 'level' is set twice"),
        ("log:\n  level:debug", "log must hold `key: value` lines"),
        ("log:\n  level:\u00a0debug", "with a plain space, not a no-break one, after each colon"),
        ("log:\n  level:\u00a0debug\n  format: text", "line 2 has a no-break space after a colon"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "its aliases unfold into more than 500000 values",
        ),
        ("- log", "the file must hold `key: value` lines"),
        ("log:\n\tlevel: debug", "line 2: YAML takes spaces here, not a tab"),
        ("log:\n  level: debug\t# for now", "line 2: YAML takes spaces here, not a tab"),
        ("log: {}\n---\nlog: {}", "it holds 2 documents"),
        ("log: !!python/name:print", "line 1: a value starts with `!`"),
        ("log: " + "[" * 5000, "a value cannot be read"),
        (SETTINGS_FILE.encode("cp1252"), "not UTF-8 text, at byte 5"),
        ("#" * 300_000, "may not exceed 256 KiB"),
    ],
    ids=lambda value: repr(value)[:32],
)
def test_a_bad_file_is_refused_in_one_line_that_names_the_cause(load, content, message):
    with pytest.raises(SettingsError) as refused:
        load(content)
    (line,) = str(refused.value).splitlines()
    assert "tonnage.yaml" in line
    assert message in line


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (
            "TONNAGE_LOG__LEVLE",
            "info",
            "'TONNAGE_LOG__LEVLE' in the environment; did you mean TONNAGE_LOG__LEVEL",
        ),
        ("TONNAGE_LOG__LEVEL", "loud", "TONNAGE_LOG__LEVEL: log.level: must be one of"),
        ("KUBE_QPS", "-1", "KUBE_QPS: kubeClient.qps: must be at least 0"),
        ("TONNAGE_ACCOUNTING__LEASE_SECONDS", "2.5", "accounting.leaseSeconds: must be a whole number"),
    ],
)
def test_a_bad_variable_is_named(name, value, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(None, {name: value})


def test_every_pattern_in_the_settings_is_explained_in_words():
    patterns = re.findall(r'"pattern": ("(?:[^"\\]|\\.)*")', json.dumps(msgspec.json.schema(Settings)))
    assert patterns
    for pattern in map(json.loads, patterns):
        with pytest.raises(msgspec.ValidationError) as refused:
            msgspec.convert("/ /", Annotated[str, msgspec.Meta(pattern=pattern)])
        assert describe_decode_error(refused.value).startswith("must be "), pattern


def test_a_bad_url_is_not_repeated_since_it_may_hold_a_password():
    with pytest.raises(SettingsError, match=r"nats\.url") as refused:
        load_settings(None, {"TONNAGE_NATS__URL": "http://user:secret@localhost"})
    assert "secret" not in str(refused.value)


def test_a_key_that_needs_another_is_judged_with_it():
    url = {"TONNAGE_AGENT__REFIT_URL": "https://refit"}

    assert (
        load_settings(None, url | {"TONNAGE_AGENT__REFIT_CA_FILE": "ca.crt"}).agent.refit_url
        == "https://refit"
    )
    with pytest.raises(SettingsError, match="needs refitCaFile"):
        load_settings(None, url)


def test_moving_pods_unasked_needs_queues(load):
    assert load("queues: {defragment: true, enabled: true}").queues.defragment
    with pytest.raises(SettingsError, match=r"queues\.defragment needs queues\.enabled"):
        load("queues: {defragment: true}")
