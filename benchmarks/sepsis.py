"""auto, pdis and fqe on sepsis logs of 1,000 episodes. Usage: python sepsis.py [REPLICATIONS]

The floor is the error of a method that knows the true dynamics, and averages the true values of the
log's first states.
"""

import sys

import numpy as np

import cdm_envs as cdm
from cdm_envs.envs.mdp.sepsis import LEVELS, initial, physician

EPISODES, METHODS = 1000, ["auto", "pdis", "fqe"]


def targets():
    best, actions = physician(), np.eye(8)
    chosen = best.argmax(axis=1)
    tables = {
        "physician": best,
        **{f"{share:.0%} at random": (1 - share) * best + share / 8 for share in (0.1, 0.2, 0.5)},
        "no vasopressors": actions[chosen & 6],
        "ventilates low oxygen only": actions[chosen & 5 | 2 * (LEVELS["oxygen"] == 0)],
        "always antibiotics": actions[chosen | 4],
    }
    for name, table in tables.items():
        policy = cdm.as_policy(table)
        policy.name = name
        yield cdm.Value(policy)


def floor(question):
    values, chances = cdm.truth("Sepsis", cdm.StateValues(question.policy)).value, initial()
    return np.sqrt(chances @ (values - chances @ values) ** 2 / EPISODES)


def line(name, rows, least):
    rmse = ((rows.estimate - rows.truth) ** 2).groupby(rows.method).mean() ** 0.5
    covered = rows[rows.method == "auto"].covered
    cells = [name, *(f"{x:.3f}" for x in (*rmse[METHODS], least))]
    cells += [f"{rmse['auto'] / rmse['pdis']:.2f}", f"{covered.notna().mean():.0%}"]
    return f"| {' | '.join(cells)} | {covered.mean():.1%} |"


def main(replications=300):
    questions = list(targets())
    rows = cdm.benchmark("Sepsis", METHODS, EPISODES, replications, questions=questions).rows
    print("| target | `auto` | `pdis` | `fqe` | floor | `auto` ÷ `pdis` | given | they cover |")
    print("|---" * 8 + "|")
    floors = np.array(list(map(floor, questions)))
    for question, least in zip(questions, floors, strict=True):
        print(line(question.policy.name, rows[rows.question == repr(question)], least))
    print(line("all seven", rows, np.sqrt(np.mean(floors**2))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
