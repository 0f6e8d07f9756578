"""`python -m tmva_dnn` is the command `tmva-dnn`."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
