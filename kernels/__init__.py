"""Example kernels, each with a NumPy reference. The tests run every one that is listed here."""

from . import references
from .example import Example

EXAMPLES = {
    example.name: example
    for example in (
        Example("axpy", references.axpy),
        Example("segment_sum", references.segment_sum),
        Example("segment_sum_split", references.segment_sum),
        Example("segment_lookup", references.segment_lookup),
        Example("spmv", references.spmv),
        Example("histogram", references.histogram),
        Example("softmax", references.softmax),
        Example("scatter_add", references.scatter_add),
        Example("scatter_add_bulk", references.scatter_add, needs_clusters=True),
        Example("cluster_norm", references.cluster_norm, needs_clusters=True),
        Example("embedding_bag", references.embedding_bag, needs_clusters=True),
    )
}
