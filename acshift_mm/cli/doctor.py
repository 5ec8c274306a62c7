"""Show versions, where the ops come from, and known conflicts with their fixes."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the command takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    from ..study.doctor import examine

    facts, problems = examine()
    for name, value in facts.items():
        print(f"{name:24}{value}")
    print("", *([f"Problem: {problem}" for problem in problems] or ["No problems."]), sep="\n")
    return int(bool(problems))
