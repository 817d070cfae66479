"""The pages' lists, as django-tables2 tables. `base.py` explains how one is declared, sorted and paged."""
