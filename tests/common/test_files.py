import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsched.common.files.documents import parse_documents
from rlsched.common.files.parsing import parse_values
from rlsched.common.files.yaml_dialect import to_yaml
from rlsched.profiler import InputError, JobProfile, read_profiles
from tests.support.objects import profile, write

TEXT = "# a comment\n---\nkind: Pod\nmetadata: {name: é, labels: {day: 2026-01-02}}\n---\n---\nkind: Node\n"
OBJECTS = [{"kind": "Pod", "metadata": {"name": "é", "labels": {"day": "2026-01-02"}}}, {"kind": "Node"}]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps({"kind": "List", "items": OBJECTS}, indent="\t").encode("utf-16"),
        json.dumps(OBJECTS).encode("utf-8-sig"),
    ],
    ids=["plain", "byte-order mark", "UTF-16", "CRLF", "a List as JSON", "a bare array"],
)
def test_files_as_people_save_them_read_the_same(data):
    assert [document.body for document in parse_documents(data, "f")] == OBJECTS


def test_items_of_a_typed_list_get_its_kind():
    assert [d.kind for d in parse_documents(b'{"kind": "PodList", "items": [{}, {}]}', "f")] == ["Pod", "Pod"]


BOMB = "kind: Pod\na0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod\n  spec: [", "f: line 2: not valid YAML"),
        ("kind: Pod\nspec: {}\nkind: Pod\n", "f: line 3: .* is a `---` missing"),
        ("just words", "expected a Kubernetes object"),
        ("metadata: {}", "kind: missing"),
        ("kind: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("[" * 100_000, "nested deeper|maximum nesting"),  # libyaml's own limit may be met first
        ("a: " + "[" * 101 + "]" * 101, "nested deeper than the limit of 100"),
        (BOMB, "aliases expand"),
        ("&self [*self]", "aliases expand"),
        ("kind: Pod\nmetadata: {name: {{ .Release.Name }}}", "line 2: .* template"),
        ("kind: Pod\nspec: *nowhere", "line 2: .* no anchor is named nowhere"),
    ],
    ids=[
        "syntax",
        "no separator",
        "no object",
        "no kind",
        "python tag",
        "endless nesting",
        "nesting",
        "alias bomb",
        "alias loop",
        "a template",
        "no anchor",
    ],
)
def test_a_broken_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_documents(text.encode(), "f")


@pytest.mark.parametrize("text", ["[1, 2, 3, 4]", "- 1\n- 2\n- 3\n- 4"], ids=["JSON", "YAML"])
def test_more_values_than_the_callers_limit_are_refused(text):
    assert parse_values(text.encode(), "f", max_values=5) == [[1, 2, 3, 4]]
    with pytest.raises(InputError, match="f: holds more than the limit of 4 values"):
        parse_values(text.encode(), "f", max_values=4)


@given(st.binary(max_size=60) | st.text("kind:Pod[]{}&*!-|>'\"\n ,?<=%0", max_size=40).map(str.encode))
def test_any_bytes_give_objects_or_an_input_error(data):
    try:
        assert all(document.kind for document in parse_documents(data, "f"))
    except InputError as error:
        assert str(error).startswith("f: ")  # noqa: PT017


@pytest.mark.parametrize("name", ["p.yaml", "p.json"])
def test_a_saved_profile_reads_back_the_same(tmp_path, name):
    original = JobProfile.parse(profile("busy"), "test")
    original.save(tmp_path / name)
    assert read_profiles(tmp_path / name) == [original]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"stepsPerS": float("nan")}, "spec.stepsPerS: should be a finite number"),
        ({"stepsPerS": -1}, "spec.stepsPerS: should be greater than 0"),
        ({"cpu": None}, "spec.cpu: missing"),
        ({"stepsPerSecond": 5}, "spec.stepsPerSecond: unknown field"),
    ],
)
def test_a_broken_profile_names_file_field_and_cause(tmp_path, change, cause):
    body = profile("busy")
    body["spec"] |= change
    with pytest.raises(InputError, match=f"p.yaml: JobProfile busy: {cause}"):
        read_profiles(write(tmp_path / "p.yaml", body))


def test_numbers_are_read_as_kubectl_prints_them():
    (document,) = parse_documents(b"kind: X\nvalues: [5e-05, 1e+06, 1.5e3, '1e3', 1e, 1e3x]", "f")
    assert document.body["values"] == [0.00005, 1_000_000, 1500, "1e3", "1e", "1e3x"]


def test_a_hash_that_kubectl_leaves_unquoted_is_text():
    (document,) = parse_documents(b"kind: X\nvalues: [0278e826, 12e45678, -1.0e+999, 1e308, .inf]", "f")
    assert document.body["values"] == ["0278e826", "12e45678", "-1.0e+999", 1e308, float("inf")]


@pytest.mark.parametrize("name", ["1e-3", "y"])
def test_a_name_that_kubernetes_would_not_read_as_text_is_saved_in_quotes(tmp_path, name):
    JobProfile.parse(profile(name, "busy"), "test").save(tmp_path / "p.yaml")
    assert f"name: '{name}'" in (tmp_path / "p.yaml").read_text()


@pytest.mark.parametrize(
    ("kind", "meant"), [("Jobprofile", "JobProfile"), ("node", "Node"), ("list", "List"), ("Pod.", "Pod")]
)
def test_a_kind_in_the_wrong_case_is_refused_and_not_ignored(kind, meant):
    with pytest.raises(InputError, match=f"kind: should be written {meant}"):
        parse_documents(f"kind: {kind}".encode(), "f")


def test_arguments_stay_as_they_were_typed():
    text = b"kind: Pod\nn: &n 1.10\nargs: [1.10, 007, 12:30, no, 3e-4, 1_000, *n]\nat: 12:30"
    (document,) = parse_documents(text, "f")
    assert document.body["args"] == ["1.10", "007", "12:30", "no", "3e-4", "1_000", "1.10"]
    assert (document.body["n"], document.body["at"]) == (1.1, "12:30")


SCALARS = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
)


@given(TREES, st.booleans())
def test_what_was_written_is_read_back_with_its_aliases(tree, as_json):
    body = {"first": (shared := [tree]), "again": shared}
    text = json.dumps(body) if as_json else to_yaml(body)
    assert parse_values(text.encode(), "f") == [body]


def test_merge_keys_yield_to_earlier_ones_and_to_the_mappings_own():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {z: 3, <<: [*a, *b], x: 3, '<<': 4}"
    assert parse_values(text.encode(), "f")[0]["c"] == {"x": 3, "y": 1, "z": 3, "<<": 4}
