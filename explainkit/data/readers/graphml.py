"""GraphML: a file of one or more graphs, or a folder of such files."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

from explainkit.data.options import DataOptions, check_limit
from explainkit.data.readers.attributed import attributed_row
from explainkit.data.readers.source import Row, Source, columns_of
from explainkit.data.readers.text import detect_encoding, read_lines
from explainkit.errors import ExplainkitError, first_line

Keys = dict[str, ElementTree.Element]


def read_graphml(path: Path, options: DataOptions) -> Source:
    """Streams graph by graph, where networkx would load the file and drop the graphs' ids."""

    def rows() -> Iterator[Row]:
        numbers = count(1)
        if not path.is_dir():
            yield from _graphs(path, options, numbers)
            return
        for file in graphml_files(path):
            try:
                for row in _graphs(file, options, numbers):
                    row.fields = {"id": file.name.partition(".")[0]} | row.fields
                    yield row
            except ExplainkitError as error:
                yield Row(next(numbers), {"id": file.name.partition(".")[0]}, error=str(error))

    return Source(path.name, "graphs", columns_of(rows()), rows)


def graphml_files(folder: Path) -> list[Path]:
    names = (".graphml", ".graphml.gz")
    return sorted(file for file in folder.iterdir() if file.name.lower().endswith(names))


def _graphs(path: Path, options: DataOptions, numbers: Iterator[int]) -> Iterator[Row]:
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start", "end"])
    keys: Keys = {}
    depth, started = 0, False
    try:
        for line in read_lines(path, detect_encoding(path, options.encoding)):
            if "<!ENTITY" in line:
                raise ExplainkitError(f"{path.name} declares XML entities. Save it without them.")
            if not started:
                # The text is decoded already, whatever its declaration says.
                line, started = re.sub(r"^\s*(<\?xml.*?\?>)?", "", line), bool(line.strip())
            parser.feed(line)
            for event, element in parser.read_events():  # type: ignore[misc]
                assert isinstance(element, ElementTree.Element)
                depth += 1 if event == "start" else -1
                if event == "start" and depth > 4:
                    check_limit("nesting", depth, path.name)
                elif event == "end" and _tag(element) == "key":
                    keys[element.get("id", "")] = element
                elif event == "end" and _tag(element) == "graph" and depth == 1:
                    yield _row(next(numbers), element, keys)
                    element.clear()
        parser.close()
    except (ElementTree.ParseError, UnicodeError) as error:
        raise ExplainkitError(
            f"{path.name} is not well-formed XML ({first_line(error)}). Export it again."
        ) from error


def _row(number: int, graph: ElementTree.Element, keys: Keys) -> Row:
    def attributes(element: ElementTree.Element) -> dict[str, str]:
        values = {
            key.get("attr.name", name): default.text or ""
            for name, key in keys.items()
            if key.get("for", "all") in (_tag(element), "all")
            for default in key.iterfind("{*}default")
        }
        for data in element.iterfind("{*}data"):
            name = data.get("key", "")
            values[keys[name].get("attr.name", name) if name in keys else name] = data.text or ""
        return values

    nodes = [(node.get("id"), attributes(node)) for node in graph.iterfind("{*}node")]
    edges = [(e.get("source"), e.get("target"), attributes(e)) for e in graph.iterfind("{*}edge")]
    own = ({"id": graph.attrib["id"]} if "id" in graph.attrib else {}) | attributes(graph)
    row = attributed_row(number, own, nodes, edges, graph.get("edgedefault") == "directed")
    if graph.find(".//{*}graph") is not None or graph.find("{*}hyperedge") is not None:
        row.error = "nested graphs and hyperedges are not supported"
    return row


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
