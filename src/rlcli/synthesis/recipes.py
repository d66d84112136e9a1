"""The ABC scripts that the search uses. Each takes an AIG and leaves one."""

RECIPES = {
    "resyn2": "balance; rewrite; refactor; balance; rewrite; rewrite -z; balance; refactor -z; "
    "rewrite -z; balance",
    "resub-wide": "resub -K 10 -N 2",
    "resub-deep": "resub -K 8 -N 2 -z -l",
    "remap": "if -K 6; mfs2 -C 50; strash",
    "remap-area": "if -K 4 -a; mfs2 -a -C 50; strash",
    "remap-choices": "dch; if -K 4; strash",
    "xor-balance": "&get -n; &b; &put",
    "syn3": "&get -n; &syn3; &put",
    "sop-balance": "if -g; strash",
    "syn2": "&get -n; &syn2; &put",
    "syn4": "&get -n; &syn4; &put",
    "remap-synch2": "&get -n; &synch2; &if -K 6; &put; mfs2 -a -C 50; strash",
    "remap-dch": "dch; if -K 6 -a; mfs2 -a -C 50; strash",
    "factor": "if -K 6 -a; sop; fx; strash",
}
CLASSIC = ("rewrite", "rewrite -z", "refactor", "refactor -z", "resub", "resub -z", "balance")
USUAL = (
    *(*CLASSIC, "dc2", "ifraig", "resub-wide", "resub-deep", "remap", "remap-area"),
    *("remap-choices", "xor-balance", "syn3", "sop-balance"),
)
BUILT_IN = {*USUAL, *RECIPES.values()}

# Further starting points. The first merges equivalent gates, which large circuits are full of.
# The others forget the design's structure, and build it anew from its BDDs.
SWEEP = "dc2; ifraig; dc2"
COLLAPSE = "collapse -B 100000"
RESTRUCTURINGS = (
    SWEEP,
    f"{COLLAPSE}; dsd; strash",
    f"{COLLAPSE}; sop; fx; strash",
    f"{COLLAPSE}; strash; dc2",
    f"{COLLAPSE}; reorder; muxes; strash; dch; if -K 6; mfs2 -W 4 -M 500; lutpack; mfs2; strash",
)
