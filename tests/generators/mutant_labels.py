"""Labels for a mutant, derived from the guard that it lacks. They are looser than a case's."""

CUT = ["carried-state", "shared-graph", "computed-once", "reused-buffer"]
RESTART = ["carried-state", "reused-buffer", "computed-once"]
# The remedy that puts the guard back, and the kinds that its absence can be.
GUARDS = {
    "detach": ("detach", CUT),
    "item": ("detach", CUT),
    "data": ("detach", CUT),
    "no_grad": ("detach", CUT),
    "helper": ("detach", CUT),
    "clone": ("out-of-place", ["modified-in-place", "reused-buffer"]),
    "in_place": ("out-of-place", ["modified-in-place", "reused-buffer"]),
    "retain_graph": ("retain", ["shared-graph", "computed-once"]),
    "create_graph": ("retain", ["shared-graph", "computed-once"]),
    "reset": ("reallocate", RESTART),
    "reset_call": ("reallocate", RESTART),
    "hoist": ("recompute", ["computed-once", "shared-graph"]),
}


def labels_of(mutant, original, labels, symptom):
    """`original` is the correct notebook, and `labels` are those of its case."""
    remedy, kinds = GUARDS[mutant.guard]
    if symptom == "leak":
        kinds = ["graph-leak", "carried-state", "reused-buffer"]
    elif symptom == "inplace" and "modified-in-place" not in kinds:
        kinds = [*kinds, "modified-in-place"]
    elif symptom == "second-backward":
        kinds = [*kinds, *(kind for kind in CUT if kind not in kinds)]
    before, after = (
        [line.strip() for line in notebook.text.splitlines()] for notebook in (original, mutant.notebook)
    )
    site = [line.strip() for line in mutant.site.splitlines()]
    return {
        "about": f"A correct program less one guard ({mutant.guard}), at: {site[0]}",
        "source": "",
        "symptom": symptom,
        "kind": kinds[0],
        "also_kinds": kinds[1:],
        "culprits": [],  # the graph may end up in any variable downstream of the guard
        "lines": [line for line in after if line and (line in site or line not in before)],
        "remedies": [remedy],
        # With the reset gone, nothing says whether the state was to be carried on or started afresh.
        "intent_decides": remedy == "reallocate" or labels.get("intent_decides", False),
    } | {key: labels[key] for key in ("observe", "holds") if key in labels}
