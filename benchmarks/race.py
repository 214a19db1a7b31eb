"""How soon Clef reaches the neural peer's best validation error."""

from typing import NamedTuple

Curve = list[tuple[float, float]]  # seconds since the fit began, and validation relative MAE


class Race(NamedTuple):
    clef: Curve
    peer: Curve
    goal: float
    peer_seconds: float
    clef_seconds: float | None  # None if it never gets there

    @classmethod
    def of(cls, models: dict[str, dict]) -> "Race":
        ours, peer = models["Clef"], models["neural"]["curve"]
        # A fit's own validation sets wild values aside, while `evaluate` and the peer score them.
        shift = ours["val_relative_mae"] - min(error for _, error in ours["curve"])
        curve = [(seconds, error + shift) for seconds, error in ours["curve"]]
        peer_seconds, goal = min(peer, key=lambda point: point[1])
        reached = next((seconds for seconds, error in curve if error <= goal), None)
        return cls(curve, peer, goal, peer_seconds, reached)


def races(records: list[dict]) -> dict[tuple[str, str], Race]:
    raced = (record for record in records if "curve" in record["models"]["Clef"])
    return {(record["data"], record["mode"]): Race.of(record["models"]) for record in raced}
