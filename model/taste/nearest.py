"""Finds the vectors with the highest product with a query. A large catalogue is searched through a Faiss index."""

import numpy as np

from model.events import Array
from model.taste.tables import products
from model.weighted import highest

MOST_SCANNED = 10_000
CLUSTER_SIZE = 250
PROBED_CLUSTERS = 16


def cluster_centres(directions: Array) -> Array:
    """Group unit vectors by k-means. So few that they can be scanned get no clusters."""
    if len(directions) <= MOST_SCANNED:
        return directions[:0]
    import faiss

    clusters = faiss.Kmeans(
        directions.shape[1],
        len(directions) // CLUSTER_SIZE,
        niter=5,
        spherical=True,
        min_points_per_centroid=1,
        max_points_per_centroid=50,
    )
    clusters.train(directions)
    return np.asarray(clusters.centroids)


class NearestItems:
    def __init__(self, vectors: Array, centroids: Array) -> None:
        self.vectors, self.index = vectors, None
        if len(centroids) and len(vectors) > MOST_SCANNED:
            import faiss

            centres = faiss.IndexFlatIP(vectors.shape[1])
            centres.add(centroids)
            self.index = faiss.IndexIVFFlat(centres, vectors.shape[1], len(centroids), faiss.METRIC_INNER_PRODUCT)
            self.index.add(vectors)
            self.index.nprobe, self.vectors = PROBED_CLUSTERS, vectors[:0].copy()

    def search(self, query: Array, count: int) -> Array:
        """The rows of up to `count` vectors with a positive product, highest first."""
        if self.index is None:
            return highest(products(self.vectors, query), count)
        (found,), (rows,) = self.index.search(query[None], count)
        return rows[found > 0]
