"""What the files of `ctrlrt.api` declare, in a form in which two generations can be compared."""

import ast
from collections.abc import Iterator, Mapping


def declarations(files: Mapping[str, str]) -> set[str]:
    """A line for each export, class, field and merge rule, whichever private module holds it."""
    found = set[str]()
    for path, source in files.items():
        public = ".".join(part for part in path.removesuffix(".py").split("/") if not part.startswith("_"))
        found.update(f"{public}: {line}" for node in ast.parse(source).body for line in _lines(node))
    return found


def _lines(node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.ClassDef(name, bases, keywords, body):
            yield f"class {name}({', '.join(map(ast.unparse, [*bases, *keywords]))})"
            yield from (f"{name}.{ast.unparse(field)}" for field in body if isinstance(field, ast.AnnAssign))
        case ast.Assign([ast.Name("__all__")], names):
            yield from (f"exports {name}" for name in ast.literal_eval(names))
        case ast.AnnAssign(ast.Name("STRUCTURE"), _, ast.expr() as table):
            for model, facts in ast.literal_eval(table).items():
                yield from (f"{model}.{field} is {words}" for field, words in facts.items())
