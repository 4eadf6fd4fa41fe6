from bigdl_ir.frontends.registry import Registry

#: A layer's version is 1 in files of BigDL 0.x and 2 in those of 2.x.
BIGDL = Registry(
    "BigDL",
    "Supply them with operators= (see docs/adding-operators.md), or stop before them "
    "with outputs=.",
)
