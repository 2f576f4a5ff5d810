"""`python -m lissom` is the same as `lissom`."""

from lissom.cli.main import main

if __name__ == "__main__":
    main()
