"""Turns declared figures into the columns that the page's scripts draw."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Ball, Balls, Bars, Dots, Figure, Piece, Pieces, parse_times
from streamkit.output import to_json
from streamkit.rounding import up

MAX_BALLS = 2000
MAX_BARS = 40
MAX_DOTS = 10_000
_CARRIED_FIELDS = 30
_CARRIED_LENGTH = 300

Drawn = dict[str, Any]

_SHAPES = {"euclidean": "circle", "manhattan": "diamond", "chebyshev": "square"}
_DIRECTIONS = ("angular", "cosine")


def drawn(figure: Figure) -> Drawn | None:
    """The figure as the page takes it, or `None` if it has nothing in it."""
    match figure:
        case Pieces() if len(figure.pieces):
            return _pieces(figure)
        case Balls() if len(figure.balls):
            return _balls(figure)
        case Bars() if len(figure.values):
            return _bars(figure)
        case Dots() if len(figure.x):
            return _dots(figure)
    return None


def _pieces(figure: Pieces) -> Drawn:
    columns: Drawn = dict(zip(Piece._fields, zip(*figure.pieces, strict=True), strict=True))
    starts, ends = columns.pop("first_time"), columns.pop("last_time")
    timed = all(starts) and all(ends)
    if timed:
        columns |= {"start": parse_times(starts) / 10**6, "end": parse_times(ends) / 10**6}
    names = {"value_name": figure.value_name, "line_name": figure.line_name, "band_name": figure.band_name}
    return {"kind": "pieces", "title": figure.title, "timed": timed, **names, "columns": columns}


def _bars(figure: Bars) -> Drawn:
    return {
        "kind": "bars",
        "title": figure.title,
        "note": _cut(len(figure.values), MAX_BARS, "first"),
        "value_name": figure.value_name,
        "columns": {"name": [str(name) for name in figure.names[:MAX_BARS]], "value": figure.values[:MAX_BARS]},
    }


def _dots(figure: Dots) -> Drawn:
    return {
        "kind": "dots",
        "title": figure.title,
        "note": _cut(len(figure.x), MAX_DOTS, "first"),
        "axes": [figure.x_name, figure.y_name],
        "columns": {"x": figure.x[:MAX_DOTS], "y": figure.y[:MAX_DOTS], "name": figure.names[:MAX_DOTS]},
    }


def _cut(count: int, limit: int, which: str) -> str:
    return f"Only the {which} {limit:,} of {count:,} are shown." if count > limit else ""


def _balls(figure: Balls) -> Drawn:
    largest = sorted(figure.balls, key=lambda ball: -ball.records)
    if isinstance(largest[0].point, str):
        names = [f"{ball.point} (radius {up(ball.radius, 4)})" for ball in largest]
        bars = _bars(Bars(names, [ball.records for ball in largest], "records", figure.title))
        bars["columns"]["record"] = [{"id": ball.name} | _carried(ball) for ball in largest[:MAX_BARS]]
        return bars
    balls = largest[:MAX_BALLS]
    points, radii = np.array([ball.point for ball in balls], float), np.array([ball.radius for ball in balls])
    layout = _layout(replace(figure, balls=balls), points, radii)
    columns = {
        "name": [ball.name for ball in balls],
        "records": [ball.records for ball in balls],
        "radius": radii,
        "point": [_spelt(point) for point in points],
        "record": [_carried(ball) for ball in balls],
    }
    note = f"{layout.pop('note', '')} {_cut(len(largest), MAX_BALLS, 'largest')}".strip()
    columns |= {name: layout.pop(name) for name in ("x", "y", "reach")}
    return {"kind": "balls", "title": figure.title, "note": note, **layout, "columns": columns}


def _carried(ball: Ball) -> dict[str, Any]:
    """Numbers stay numbers, so that a table can sort by them. All else is text of a bounded length."""

    def shown(value: Any) -> Any:
        if value is None or (type(value) in (int, float) and abs(value) < 2**53):
            return value
        text = value if isinstance(value, str) else to_json(value).decode()
        return text[:_CARRIED_LENGTH] + "…" * (len(text) > _CARRIED_LENGTH)

    return {name: shown(value) for name, value in islice((ball.record or {}).items(), _CARRIED_FIELDS)}


def _layout(figure: Balls, points: NDArray[np.float64], radii: NDArray[np.float64]) -> Drawn:
    """Where the balls lie in the plane, how far they reach there, and their shape."""
    dimensions = points.shape[1]
    axes = list(figure.axes)
    if len(axes) != dimensions:
        axes = [f"{axes[0] if axes else 'point'}[{number}]" for number in range(min(dimensions, 2))]
    if figure.metric == "haversine":
        return _on_earth(points, radii)
    note, shape = "", _SHAPES.get(figure.metric)
    if figure.metric in _DIRECTIONS:
        points = points / np.abs(points).max(axis=1, keepdims=True)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        # On the unit sphere the radii become chords.
        radii = np.sqrt(2 * radii) if figure.metric == "cosine" else 2 * np.sin(np.minimum(radii, np.pi) / 2)
        note, shape = "Points are scaled to length 1. ", "circle"
    if dimensions == 1:
        records = [ball.records for ball in figure.balls]
        place = {"x": points[:, 0], "y": records, "axes": [axes[0], "records"], "shape": "interval"}
    elif dimensions == 2:
        place = {"x": points[:, 0], "y": points[:, 1], "axes": axes, "shape": shape}
    else:
        flat, share = _projected(points)
        # A projection shortens Euclidean distances, and a Manhattan ball lies inside the Euclidean one.
        shape = "circle" if shape in ("circle", "diamond") else None
        place = {"x": flat[:, 0], "y": flat[:, 1], "axes": ["projected axis 1", "projected axis 2"], "shape": shape}
        note += (
            f"Projected from {dimensions:,} dimensions onto two, which show {int(share * 100)}% of these points' "
            "variance. The points may lie further apart, and overlap less, than they seem to."
        )
    return {**place, "reach": radii, "note": note}


def _on_earth(points: NDArray[np.float64], radii: NDArray[np.float64]) -> Drawn:
    """Longitude across and latitude up. Places on both sides of the date line are kept together."""
    usual, pacific = (points[:, 1] + 180) % 360 - 180, points[:, 1] % 360
    astride = np.ptp(pacific) < np.ptp(usual) / 2
    across = pacific if astride else usual
    # Radii are cut at the map's edge, which lies opposite a region, and at the date line for the whole world.
    west = -180 if np.ptp(across) > 180 else float(across.min() + across.max()) / 2 - 180
    return {
        "x": across,
        "y": points[:, 0],
        "reach": radii,
        "axes": ["longitude (0° to 360° east)" if astride else "longitude", "latitude"],
        "shape": "cap",
        "west": west,
        "note": "Radii are in metres, along the ground. Coasts and borders are from GSHHG.",
    }


def _projected(points: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """The first two principal components, and their share of the variance."""
    centered = points - points.mean(axis=0)
    scale = np.abs(centered).max()
    if not scale:
        return np.zeros((len(points), 2)), 1.0
    left, spreads, _ = np.linalg.svd(centered / scale, full_matrices=False)
    flat = left[:, :2] * spreads[:2] * scale
    flat *= np.where(flat[0] < 0, -1, 1)  # The signs are arbitrary, and a plot should not flip at each refresh.
    return flat, float((spreads[:2] ** 2).sum() / (spreads**2).sum())


def _spelt(point: NDArray[np.float64]) -> str:
    return ", ".join(f"{value:.12g}" for value in point[:6].tolist()) + ", …" * (len(point) > 6)
