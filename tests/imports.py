"""Which of the project's files a module imports, directly or not."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def file_of(module):
    for base in (ROOT / "src", ROOT):
        if (file := base / f"{module.replace('.', '/')}.py").is_file():
            return file
    return None


def imported_files(file):
    """Imports inside functions are not followed, but for those by which a model opens its method.

    Nor are those of the settings, which only check the `paper` method's parameters.
    """
    found, waiting = set(), [file]
    while waiting:
        if (file := waiting.pop()) and file not in found:
            found.add(file)
            tree = ast.parse(file.read_text())
            nodes = ast.walk(tree) if file.name == "model.py" else tree.body
            for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and file.name != "settings.py"):
                waiting += [file_of(node.module), *(file_of(f"{node.module}.{name.name}") for name in node.names)]
    return {str(file.relative_to(ROOT)) for file in found}
