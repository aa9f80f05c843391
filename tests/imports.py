"""Which of the project's files a module imports, directly or not."""

from functools import cache
from pathlib import Path

import grimp

from popout.model import METHODS

ROOT = Path(__file__).parents[1]


@cache
def import_graph():
    graph = grimp.build_graph("popout", "pipelines", exclude_type_checking_imports=True, cache_dir=None)
    for method in METHODS.values():  # A model imports its method by name.
        graph.add_import(importer="popout.model", imported=method.partition(":")[0])
    for module in graph.find_modules_directly_imported_by("pipelines.settings"):  # These only check parameters.
        graph.remove_import(importer="pipelines.settings", imported=module)
    return graph


def imported_files(module):
    """Return the paths of a module and of all that it imports, without their endings."""
    modules = {module} | import_graph().find_upstream_modules(module)
    return {"src/" * name.startswith("popout") + name.replace(".", "/") for name in modules}
