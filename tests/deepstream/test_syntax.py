"""Reading both of nvinfer's syntaxes, and changing no more of a file than was asked."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_bridge import BridgeError
from caffe_bridge.serve.deepstream.config import Config
from caffe_bridge.serve.deepstream.edits import Edits
from caffe_bridge.serve.deepstream.key_file import KeyFile
from caffe_bridge.serve.deepstream.yaml_file import YamlFile

pytestmark = pytest.mark.usefixtures("here")


def config_of(text, name="config.txt"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Config(Path(name))


def edited(text, name):
    edits = Edits(config_of(text, name))
    edits.remove("gone", "")
    edits.set("changed", "new", "")
    edits.set("added", 3, "")
    edits.set("threshold", 0.5, "", section="class-attrs-0")
    return edits.edited_text()


EDITED = {
    "config.txt": (
        "# top\n[property]\n  kept = 1 \n  gone=x\n#gone=y\nchanged = old\n\n[other]\ngone=z\n",
        "# top\n[property]\n  kept = 1 \n  added=3\n#gone=y\nchanged = new\n\n[other]\ngone=z\n"
        "\n[class-attrs-0]\nthreshold=0.5\n",
    ),
    "repeats.txt": (
        "[property]\nchanged=a\ngone=1\n[class-attrs-0]\neps=1\n[property]\ngone=2\nchanged=b",
        "[property]\nadded=3\n[class-attrs-0]\neps=1\nthreshold=0.5\n[property]\nchanged=new\n",
    ),
    "config.yml": (
        "---\nproperty:\n    gone: 'x'  # why\n    changed:\t\"old\" # note\n    kept: 1\nother: [1, 2]\n",
        "---\nproperty:\n    added: 3\n    # why\n    changed:\tnew # note\n    kept: 1\n"
        "\nclass-attrs-0:\n  threshold: 0.5\nother: [1, 2]\n",
    ),
    "long.yaml": (
        "property:\n  changed:\n  gone: >-\n    x\n\n  kept:\n    1\nclass-attrs-0:\n  eps: 1\n",
        "property:\n  changed: new\n  added: 3\n\n  kept:\n    1\nclass-attrs-0:\n  eps: 1\n  threshold: 0.5\n",
    ),
    "empty_section.yml": (
        "class-attrs-0: # none yet\nproperty:\n  changed: old\n",
        "class-attrs-0: # none yet\n  threshold: 0.5\nproperty:\n  changed: new\n  added: 3\n",
    ),
    "indented.yml": (
        " property:\n   changed: old\n",
        " property:\n   changed: new\n   added: 3\n\n class-attrs-0:\n   threshold: 0.5\n",
    ),
    "ended.yml": (
        "property:\n  changed: old\n# last\n...\n",
        "property:\n  changed: new\n  added: 3\n\nclass-attrs-0:\n  threshold: 0.5\n# last\n...\n",
    ),
}


@pytest.mark.parametrize("name", EDITED)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_lines_that_change_are_touched(name, newline):
    before, after = (text.replace("\n", newline) for text in EDITED[name])
    assert edited(before, name) == after


def test_values_are_read_as_glib_reads_them():
    config = config_of(
        b"\xef\xbb\xbf# caf\xe9\n [property] \nmode=1\nmode = 2 # fp16\nlist=a\\;b; c\\sd ;\nflag=true\nname=a=b#c\n"
    )
    assert config.integer("mode", 0) == 2
    assert config.strings("list") == ["a;b", "c d"]
    assert config.flag("flag")
    assert config.string("name") == "a=b#c"
    assert Edits(config).edited_text().encode("utf-8", "surrogateescape").startswith(b"# caf\xe9\n")


def test_yaml_values_are_strings_and_the_first_section_of_a_name_counts():
    config = config_of("property:\n  a: 1\n  a: 010\n  b: no\nproperty:\n  a: 3\n", "config.yml")
    assert (config.string("a"), config.string("b")) == ("010", "no")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "[property]\n; note\n", "a.txt:2: this is no"),
        ("a.txt", "a=1\n[property]\n", "a.txt:1: a key stands before"),
        ("a.txt", "property:\n  a: 1\n", "a.txt:1: this is YAML"),
        ("a.txt", "[primary-gie]\nconfig-file=b.txt\n", "give the file that its config-file key names"),
        ("a.txt", "[property]\na=1\n".encode("utf-16"), "UTF-16"),
        ("a.txt", "#" * 2**19, "past the limit"),
        ("a.yml", "[property]\na=1\n", "a.yml:2: this is not YAML"),
        ("a.txt", "[property]\ra=1\r", "CR alone"),
        ("a.yml", "property:\n\ta: 1\n", "a.yml:2: a tab indents"),
        ("a.yml", "property:\n  a:\xa01\n", "a no-break space follows its key"),
        ("a.yml", "a=1\n", "end the file's name in .txt"),
        ("a.yml", "property:\n  a: [1, 2]\n", "a.yml:2: nvinfer takes one plain value"),
        ("a.yml", "property: {a: 1}\n", "one indented `key: value` a line"),
        ("a.yml", "property:\n  a: &x 1\n  b: *x\n", "a.yml:3: an alias"),
        ("a.yml", b"property:\n  a: \xe9\n", "a.yml:2: this line has a character"),
        ("a.yml", "[" * 5000, "nests far deeper"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_line(name, text, message):
    with pytest.raises(BridgeError) as error:
        config_of(text, name)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda config: config.integer("a", 0), "config.txt:2: a takes whole numbers"),
        (lambda config: config.flag("a"), "takes 0 or 1"),
        (lambda config: config.string("a"), "write a path with /"),
        (lambda config: config.integer("b", 0, (0, 1)), "b takes one of 0, 1"),
    ],
)
def test_a_value_that_nvinfer_refuses_is_refused(read, message):
    with pytest.raises(BridgeError, match=message):
        read(config_of("[property]\na=..\\models\\x\nb=7\n"))


NAMES = st.text(st.sampled_from("ab;:#=[]\\\"' \n\r\t-&*é\u2028\u00a0"), min_size=1) | st.sampled_from(["null", "~"])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(NAMES, min_size=1, max_size=3))
def test_any_name_stays_text(names):
    key_file = KeyFile()
    [entry] = key_file.outline(f"[property]\nkey={key_file.spell_items(names)}\n").entries
    assert key_file.items_of(entry) == names
    assert yaml.safe_load(f"key: {YamlFile().spell(names[0])}") == {"key": names[0]}
