import graphlib

import grimp


def test_no_modules_import_each_other_even_inside_a_function():
    graph = grimp.build_graph("flowtap", "flowtap_agent", "ftc", cache_dir=None)
    imports = {m: graph.find_modules_directly_imported_by(m) for m in graph.modules}
    # This raises CycleError, which names the circle.
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("flowtap.model.contract") < order.index("flowtap.server.plugin")
