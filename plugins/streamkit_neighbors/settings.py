"""The settings of the `neighbors` type."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from streamkit.api import Count, FieldName, Number, PointSettings, Read, Settings, named

MAX_NEIGHBORS = 1000
MAX_COUNT = 10**9

Length = Annotated[Number, Field(ge=0)]
Neighbours = Annotated[Count, Field(le=MAX_NEIGHBORS)]
Records = Annotated[Count, Field(le=MAX_COUNT)]


class Mst(Settings):
    """The minimum spanning tree."""


class SingleLinkage(Settings):
    clusters: Records | None = Field(None, description="The number of clusters.")
    distance: Length | None = Field(None, description="Records at most this far apart share a cluster.")

    @model_validator(mode="after")
    def _one_cut(self) -> Self:
        if (self.clusters is None) == (self.distance is None):
            raise ValueError("give either clusters or distance")
        return self


class Dbscan(Settings):
    radius: Length = Field(description="Records at most this far apart are neighbours.")
    min_points: Records = Field(description="The neighbours that make a record a core one. It counts itself.")


class KnnGraph(Settings):
    k: Neighbours = Field(description="The number of neighbours of each record.")


class ClosestPair(Settings):
    by: FieldName = Field(description="The field in which the two records must differ.")


class Analyses(Settings):
    mst: Mst | None = None
    single_linkage: SingleLinkage | None = None
    dbscan: Dbscan | None = None
    knn_graph: KnnGraph | None = None
    closest_pair: ClosestPair | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_names_count(cls, given: Any) -> Any:
        """YAML reads `mst:` with nothing after it as null, but whoever wrote it wants the analysis."""
        if not isinstance(given, dict):
            return given
        if not given:
            raise ValueError(f"name at least one of {', '.join(cls.model_fields)}")
        return {name: {} if value is None else value for name, value in given.items()}

    @model_serializer(mode="wrap")
    def _only_those_named(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}


class NeighborSettings(PointSettings):
    takes_cosine: ClassVar[bool] = True

    keep: Records | None = Field(None, description="How many of the latest records to hold. By default all.")
    nearest: Neighbours | None = Field(
        None, description="Write a row for each record, with this many nearest among the held records before it."
    )
    within: Length | None = Field(None, description="Write only the records whose nearest is at most this far away.")
    beyond: Length | None = Field(None, description="Write only the records with none this near before them.")
    analyses: Analyses | None = Field(
        None, description="Any of mst, single_linkage, dbscan, knn_graph and closest_pair, each with its settings."
    )

    @model_validator(mode="after")
    def _one_filter(self) -> Self:
        if self.within is not None and self.beyond is not None:
            raise ValueError("give within (duplicates) or beyond (novelties), not both; two summaries can do both")
        return self

    @property
    def row_size(self) -> int:
        """The neighbours in a row, or 0 if there are no rows."""
        return self.nearest or int(self.within is not None or self.beyond is not None)

    def reads(self) -> dict[str, Read]:
        pair = self.analyses and self.analyses.closest_pair
        return super().reads() | ({"by": Read("by", "text", named(pair.by))} if pair else {})

    def needs_window(self) -> str | None:
        return None if self.keep else "keep"
