"""Toy events for demonstrations and tests. Each function gives a dict of columns, in which `signal` is the label."""

import numpy as np

from .errors import whole
from .records import Array

__all__ = ["higgs", "jets", "showers"]


def higgs(events: int = 20_000, seed: int = 0) -> dict[str, Array]:
    """A heavy boson that decays in steps to WWbb, against top-quark pairs: seven invariant masses in GeV."""
    random, signal = _start(events, seed)
    jet_scale = random.lognormal(0, 0.12, events)

    def measured(mass: Array | float, resolution: float, mispaired: float) -> Array:
        peak = mass * jet_scale * random.lognormal(0, resolution, events)
        return np.where(random.random(events) < mispaired, np.mean(mass) * random.gamma(5, 0.24, events), peak)

    pair_mass = np.where(signal, 425, 346 + random.gamma(1.5, 90, events))
    b_pair_mass = np.where(signal, 125, pair_mass * random.beta(3, 6, events))
    masses = {
        "m_jj": measured(80.4, 0.1, 0.3),
        "m_jjj": measured(np.where(signal, random.normal(185, 35, events), 173), 0.1, 0.4),
        "m_lv": 80.4 * random.lognormal(0, 0.08, events),
        "m_jlv": measured(np.where(signal, random.normal(185, 35, events), 173), 0.12, 0.4),
        "m_bb": measured(b_pair_mass, 0.12, 0.35),
        "m_wbb": measured(np.where(signal, 325, 0.72 * pair_mass), 0.1, 0.3),
        "m_wwbb": measured(pair_mass, 0.08, 0.15),
    }
    return {name: values.astype(np.float32) for name, values in masses.items()} | {"signal": signal}


def jets(events: int = 20_000, seed: int = 0) -> dict[str, Array]:
    """b jets against light jets: `jet_pt`, `jet_eta`, `jet_mass`, and for each jet an array in the `track_` columns.

    Some tracks of a b jet come from a displaced vertex, so their impact parameters' significances are large.
    """
    random, signal = _start(events, seed)
    pt = 20 + random.exponential(60, events)
    counts = random.poisson(1.5 * np.log(pt) + signal)
    jet = np.repeat(np.arange(events), counts)
    displaced = random.random(len(jet)) < np.where(signal, 0.4, 0.02)[jet]
    flight = random.exponential(5, events)[jet] * displaced
    tracks = {
        "track_pt": pt[jet] * random.beta(1 + displaced, 8),
        "track_dr": random.rayleigh(np.where(displaced, 0.06, 0.1)),
        "track_d0": random.standard_t(5, len(jet)) + flight * random.exponential(1, len(jet)),
        "track_z0": random.standard_t(5, len(jet)) + flight * random.normal(0, 0.5, len(jet)),
    }
    mass = np.hypot(0.1 * pt * random.lognormal(0, 0.3, events), 5.0 * signal)
    columns = {"jet_pt": pt, "jet_eta": random.uniform(-2.5, 2.5, events), "jet_mass": mass}
    for name, values in tracks.items():
        columns[name] = np.fromiter(np.split(values, np.cumsum(counts)[:-1]), object, events)
    return columns | {"signal": signal}


def showers(events: int = 10_000, seed: int = 0) -> dict[str, Array]:
    """Single photons against the two close photons of a neutral pion: `image` holds the energy in 16 by 16 cells."""
    random, signal = _start(events, seed)
    centre = random.normal(7.5, 1.5, (2, events))
    angle, width = random.uniform(0, np.pi, events), random.uniform(1.0, 1.4, events)
    offset = np.where(signal, 0, random.uniform(0.5, 1.5, events)) * np.array([np.cos(angle), np.sin(angle)])
    share = random.uniform(0.25, 0.75, events)
    density = np.zeros((events, 16, 16))
    for position, part in ((centre + offset, share), (centre - offset, 1 - share)):
        rows, columns = np.exp(-0.5 * ((np.arange(16) - position[..., None]) / width[:, None]) ** 2)
        density += (part / (2 * np.pi * width**2))[:, None, None] * rows[:, :, None] * columns[:, None, :]
    hits = random.poisson(random.uniform(100, 300, (events, 1, 1)) * density + 0.05)
    return {"image": (0.1 * hits).astype(np.float32), "signal": signal}


def _start(events: int, seed: int) -> tuple[np.random.Generator, Array]:
    random = np.random.default_rng(whole("seed", seed, 0))
    return random, random.permutation(whole("events", events)) % 2
