"""`python -m detbench`."""

from detbench.cli import main

if __name__ == "__main__":
    main()
