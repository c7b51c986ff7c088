import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch

from s3lightning.datasets import TableOptions, load_dataset
from s3lightning.errors import InputError

NODES = """\
id,label,split,f10,f2,colour
00123,cat,train,0.5,1,red
123,dog,val,-1.25,2,blue
NA,,train,1000,3,
é,cat,test,0,4,red
"""
EDGES = """\
source,target,weight
00123,123,0.5
NA,123,2
"""


@pytest.fixture
def load(tmp_path):
    def load(nodes_text=NODES, edges_text=EDGES, **options):
        for name, text in (("nodes", nodes_text), ("edges", edges_text)):
            (tmp_path / f"{name}.csv").write_bytes(text.encode() if type(text) is str else text)
        return load_dataset(tmp_path, tables=TableOptions(**options))

    return load


def assert_is_the_sample(dataset):
    assert dataset.node_ids == ["00123", "123", "NA", "é"]
    assert (dataset.class_names, dataset.y.tolist()) == (["cat", "dog"], [0, 1, -1, 0])
    assert dataset.x.tolist() == [[0, 1, 1, 0.5], [1, 0, 2, -1.25], [0, 0, 3, 1000], [0, 1, 4, 0]]
    masks = torch.stack([dataset.train_mask, dataset.val_mask, dataset.test_mask])
    assert masks.tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    assert dataset.graph.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert dataset.graph.edge_weight.tolist() == [0.5, 0.5, 2, 2]


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def as_frame(text):
    ids = dict.fromkeys(["id", "source", "target"], str)
    return pd.read_csv(io.StringIO(text), dtype=ids, keep_default_na=False, na_values=[""])


SPELLINGS = {
    "clean": lambda text: text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n  \n"),
    "stray spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "title": lambda text: 'Our graph; "final", v2\n\n' + text,
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "margins": each_line(lambda line: f",{line},,"),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "upper-case header": lambda text: as_frame(text).rename(columns=str.upper).to_csv(index=False),
    "empty column": lambda text: as_frame(text).assign(notes=None).to_csv(index=False),
    "saved index": lambda text: as_frame(text).to_csv(),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_tables_read_the_same_however_they_were_saved(load, spell):
    assert_is_the_sample(load(spell(NODES), spell(EDGES)))


@pytest.mark.parametrize("extension", ["parquet", "csv.gz", "tsv.zip", "csv.xz", "txt.bz2"])
def test_parquet_and_compressed_tables(tmp_path, extension):
    for name, frame in (("Nodes", as_frame(NODES).set_index("id")), ("edges", as_frame(EDGES))):
        save = frame.to_parquet if extension == "parquet" else frame.to_csv
        save(tmp_path / f"{name}.{extension}")
    assert_is_the_sample(load_dataset(tmp_path))


def test_other_names_and_encodings(load):
    nodes = NODES.replace("id,label,split", "Key,Kind,Fold").encode("cp1252")
    edges = EDGES.replace("source,target,weight", "from,to,w")
    names = {"id": "key", "label": "KIND", "split": "fold", "source": "from", "target": "to"}
    assert_is_the_sample(load(nodes, edges, weight="w", encoding="cp1252", **names))


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_come_back_as_written(load, seed):
    rng = np.random.default_rng(seed)
    letters = list('0=é,;" \n')
    ids = [("".join(rng.choice(letters, 3)) + f"_{n}").strip() for n in range(30)]
    x, ends = rng.normal(0, 100, size=(30, 12)).astype(np.float32), rng.integers(30, size=(2, 50))
    nodes = pd.DataFrame(x).add_prefix("f").assign(id=ids, label=rng.choice(["a b", "c"], 30))
    edges = pd.DataFrame({"source": np.take(ids, ends[0]), "target": np.take(ids, ends[1])})
    style = {"index": False} | ({"sep": ";", "decimal": ","} if seed % 2 else {})

    dataset = load(nodes.sample(frac=1, axis=1, random_state=seed).to_csv(**style), edges.to_csv())

    assert dataset.node_ids == ids
    assert [dataset.class_names[label] for label in dataset.y] == nodes["label"].tolist()
    np.testing.assert_array_equal(dataset.x, x)
    pairs = {*map(tuple, ends.T.tolist()), *map(tuple, ends[::-1].T.tolist())}
    assert {*map(tuple, dataset.graph.edge_index.T.tolist())} == pairs


def test_choosing_feature_columns(load):
    assert load(features=["F10", "f2"]).x[0].tolist() == [0.5, 1]
    assert torch.equal(load(ignore=["colour", "f10"], categorical=["f2"]).x, torch.eye(4))
    assert not load(features=[]).has_features


def test_truth_values_and_many_categories(load):
    rows = "".join(f"{n},a,{'TRUE' if n % 2 else 'false'},t{n % 300}\n\n" for n in range(900))
    x = load("id,label,flag,town\n" + rows, "source,target\n").x
    assert x.is_sparse_csr
    assert torch.equal(x.to_dense()[:, 0], torch.arange(900.0) % 2)
    assert torch.equal(x.to_dense()[:, 1:], torch.eye(300).repeat(3, 1))


def test_feature_lists_are_added_after_the_columns(load, tmp_path):
    (tmp_path / "words.json").write_text(json.dumps({"NA": [2, 0, 2], "123": []}))
    x = load(features=["f2"], feature_lists="words.json").x
    assert x.to_dense().tolist() == [[1, 0, 0, 0], [2, 0, 0, 0], [3, 1, 0, 1], [4, 0, 0, 0]]
    for bad in ({"who": [1]}, {"NA": [-1]}, {"NA": [0.5]}, {"NA": [10**12]}, []):
        (tmp_path / "words.json").write_text(json.dumps(bad))
        with pytest.raises(InputError, match=r"words\.json"):
            load(feature_lists="words.json")


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ("id,label\n1,b | a\n2,\n3,b\n", {"label_separator": "|"}),
        ("id,b,a\n1,1,1\n2,,\n3,1,0\n", {"label": ["a", "b"]}),
    ],
)
def test_multi_label_targets(load, nodes, options):
    dataset = load(nodes, "source,target\n1,2\n", **options)
    assert (dataset.class_names, dataset.y.tolist()) == (["a", "b"], [[1, 1], [0, 0], [0, 1]])
    assert dataset.train_mask.tolist() == [True, False, True]


def test_parquet_lists_and_integer_ids(tmp_path):
    nodes = {"id": [2**60 + 1, 2], "label": [["b", "a"], None], "vector": [[1, 2.5], [3, 4]]}
    pd.DataFrame(nodes).to_parquet(tmp_path / "nodes.parquet")
    (tmp_path / "edges.csv").write_text(f"source,target\n{2**60 + 1},2\n")
    dataset = load_dataset(tmp_path)
    assert (dataset.y.tolist(), dataset.x.tolist()) == ([[1, 1], [0, 0]], nodes["vector"])


@pytest.mark.parametrize(
    ("labels", "options", "names", "y"),
    [
        (["10", "2.0", "2"], {}, ["2", "10"], [1, 0, 0]),
        (["-1", "1", ""], {}, ["-1", "1"], [0, 1, -1]),
        (["-1", "0", "1"], {"unlabelled": [-1]}, ["0", "1"], [-1, 0, 1]),
        (["NA", "EU", "NA"], {"unlabelled": []}, ["EU", "NA"], [1, 0, 1]),
        (["", "", ""], {}, [], [-1, -1, -1]),
        (["a", "b", "a"], {"label": None}, None, [-1, -1, -1]),
    ],
)
def test_labels_are_names(load, labels, options, names, y):
    nodes = "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))
    dataset = load(nodes, "source,target\n0,1\n", **options)
    assert (dataset.class_names, dataset.y.tolist()) == (names, y)


@pytest.mark.parametrize("mark", ".,")
def test_a_doubtful_decimal_mark_must_be_stated(load, mark):
    tables = f"id;label;size\n1;a;1{mark}250\n", "source;target\n"
    with pytest.raises(InputError, match=r"row 2, column 'size'.*tables\.decimal"):
        load(*tables)
    assert load(*tables, decimal=mark).x.item() == 1.25


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NA,123,2", "\nNA,-1,2", "edges.csv, row 4, column 'target': '-1' is not the id"),
        ("NA,123,2", "NA,123,-2", "edges.csv, row 3, column 'weight': '-2' is negative"),
        ("NA,123,2", "NA,123,", "edges.csv, row 3, column 'weight': an empty cell"),
        ("NA,123,2", "NA", "edges.csv, row 3, column 'target': an empty cell"),
        ("NA,123,2", "NA,123,2,5", "edges.csv cannot be read .*line 3"),
        ("123,0.5", "123,0,5", "edges.csv cannot be read"),
        ("source,", "from,", "edges.csv has no column 'source'.*tables.source"),
        ("é,", "123,", "nodes.csv, row 5, column 'id': '123' is also the id of row 3"),
        ("é,", ",", "row 5, column 'id': an empty cell"),
        ("1000", "inf", "nodes.csv, row 4, column 'f10': 'inf' is not a finite number"),
        ("1000", "1e99", "row 4, column 'f10'"),
        ("1000", "", "row 4, column 'f10': an empty cell"),
        ("1000", "n/a", "row 4, column 'f10': 'n/a'.*tables.categorical"),
        ("1000", '"1,000"', "row 4, column 'f10': '1,000'"),
        ("red", "12%", r"row 2 \(and 3 more\), column 'colour': '12%'"),
        ("f10", "F2", "two columns called 'f2'"),
        ("label", "kind", "no column 'label'"),
        ("dog", "NaN", "row 3, column 'label'.*tables.unlabelled"),
        ("NA,,", "NA,cat|dog,", "row 4, column 'label'.*label_separator"),
        (",val,", ",holdout,", "row 3, column 'split': 'holdout'"),
        ("cat,train", "cat,test", "no labelled node with train"),
        (NODES, NODES + "Total,,,999.25,10,\n", "row 6, column 'id': 'Total' looks like a row of"),
        (NODES, "", "nodes.csv is empty"),
        (NODES, "id,label\n", "nodes.csv has no rows"),
        (NODES, "id,label\n00123,0.5\n123,1\nNA,2\n", "row 2.*Regression"),
        (NODES, NODES + "".join(f"{n},cat,,1,1,x{n}\n" for n in range(30)), "like names"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_tables_are_refused_with_their_place(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(NODES.replace(old, new), EDGES.replace(old, new))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["label"]}, "cannot be a feature"),
        ({"ignore": ["age"]}, "no column 'age'"),
        ({"split": "fold"}, "no column 'fold'"),
        ({"label": ["f2"]}, "row 3 .*column 'f2': '2' is not possible"),
        ({"nodes": "people.csv"}, "tables.nodes"),
        ({"encoding": "ascii"}, "tables.encoding"),
        ({"separator": "::"}, "one character"),
    ],
)
def test_options_that_do_not_fit_are_refused(load, options, message):
    with pytest.raises(InputError, match=message):
        load(**options)


@pytest.mark.parametrize("twin", ["röd", "Röd", "röd.", "ro\u0308d", "ｒöｄ"])
def test_two_spellings_of_a_category_or_class_are_not_silently_two(load, twin):
    cells = NODES.replace("4,red", f"4,{twin}").replace("red", "röd")
    labels = NODES.replace("é,cat", f"é,{twin}").replace("cat", "röd")
    if twin == "röd":
        assert (load(cells).num_features, load(labels).num_classes) == (4, 2)
        return
    for text, column in (cells, "colour"), (labels, "label"):
        with pytest.raises(InputError, match=f"row 5, column '{column}'.*look like one name"):
            load(text)
    assert load(cells, categorical=["colour"]).num_features == 5


def test_competing_and_truncated_files_are_refused(load, tmp_path):
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES.encode())[:-12])
    with pytest.raises(InputError, match="expected one table called edges"):
        load()
    with pytest.raises(InputError, match=r"edges\.csv\.gz cannot be read"):
        load_dataset(tmp_path, tables=TableOptions(edges="edges.csv.gz"))


def test_real_facebook_pages(real_data):
    options = TableOptions(
        nodes="facebook_target.csv",
        edges="facebook_edges.csv",
        feature_lists="facebook.json",
        label="page_type",
        source="id_1",
        target="id_2",
    )
    dataset = load_dataset(real_data / "csv/facebook", tables=options)
    assert (dataset.x.shape, dataset.num_classes) == ((22470, 4714), 4)
    assert dataset.graph.num_edges == 2 * 171002 - 179
