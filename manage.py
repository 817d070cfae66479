#!/usr/bin/env python
from autopop.cli import main

if __name__ == "__main__":
    main()
