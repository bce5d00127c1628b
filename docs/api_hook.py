"""For MkDocs: replace each line ``::: name`` with that public name's docstring, as Markdown.

The docstrings are read from the imported package, since the estimators' are put together on import.
"""

import inspect
import re
import textwrap

from numpydoc.docscrape import NumpyDocString

import onnxtransform

LISTS = ("Parameters", "Attributes", "Returns", "Raises")


def on_page_markdown(markdown, **_):
    return re.sub(r"^::: (\w+)$", lambda found: reference(found[1]), markdown, flags=re.M)


def methods_of(named):
    """Find the public methods of a class that this package defines, also in private bases."""
    if not inspect.isclass(named):
        return {}
    members = {name: getattr(named, name, None) for name in dir(named) if name[0] != "_"}
    ours = [
        name
        for name, member in members.items()
        if inspect.isfunction(member) and member.__module__.startswith("onnxtransform")
    ]
    return {name: members[name] for name in sorted(ours, key=lambda n: n.startswith("onnx_"))}


def reference(name):
    named = getattr(onnxtransform, name)
    blocks = [*entry(name, named)]
    for method, function in methods_of(named).items():
        blocks += [f"#### `{method}` {{#{anchor(f'{name}.{method}')}}}", *entry(method, function)]
    return "\n\n".join(blocks)


def entry(name, named):
    doc = NumpyDocString(inspect.getdoc(named))
    if not (inspect.isclass(named) and issubclass(named, Exception)):  # users create no errors
        yield f"```python\n{signature(name, named)}\n```"
    yield prose(doc["Summary"])
    yield prose(doc["Extended Summary"])
    for title in filter(doc.get, LISTS):
        yield f"**{title}**"
        for item in doc[title]:
            kind = re.sub(r"\w+", lambda word: link(word[0], word[0]), item.type)
            term = f"`{item.name}` : {kind}" if item.name else kind
            yield f"{term}\n:   {prose(item.desc)}"
    yield "**See also**"
    yield "\n".join(
        f"- {link(other, f'`{other}`')}: {prose(description)}"
        for others, description in doc["See Also"]
        for other, _ in others
    )
    if doc["Notes"]:
        yield from ("**Notes**", prose(doc["Notes"]))
    yield "**Examples**"
    for block in "\n".join(doc["Examples"]).split("\n\n"):
        yield f"```pycon\n{block}\n```" if block.startswith(">>>") else prose(block.splitlines())


def signature(name, named):
    """Write the call without annotations, since the docstring gives the types in users' terms."""
    own = inspect.signature(named).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in own if each.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 80, subsequent_indent="    ")


def prose(lines):
    """Turn the roles into links. A ``:ref:`` names a page of the manual, and maybe a heading."""
    text = " ".join(lines)
    text = re.sub(r":ref:`([^`]+) <([\w-]+)(#[\w-]+)?>`", r"[\1](\2.md\3)", text)
    return re.sub(r":(?:class|func):`(\w+)`", lambda found: link(found[1], f"`{found[1]}`"), text)


def link(name, text):
    return f"[{text}](#{anchor(name)})" if name.split(".")[0] in onnxtransform.__all__ else text


def anchor(name):
    return name.lower().replace(".", "-")
