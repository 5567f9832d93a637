"""`python -m detbench`."""

from detbench.cli import run

if __name__ == "__main__":
    run()
