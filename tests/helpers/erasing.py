from urllib.parse import quote_plus

from django.apps import apps
from django.db import connection


def columns_holding(*words):
    """Every column of every model's table in which one of the words stands, in any case or encoding."""
    spellings = [*words, *map(quote_plus, words), *(word.encode().hex() for word in words)]
    patterns = [f"%{connection.ops.prep_for_like_query(spelling)}%" for spelling in spellings]
    found = []
    with connection.cursor() as cursor:
        for model in apps.get_models(include_auto_created=True):
            table = model._meta.db_table
            for field in model._meta.local_concrete_fields if not model._meta.swapped else ():
                cursor.execute(
                    f'SELECT FROM {table} WHERE "{field.column}"::text ILIKE ANY(%s) LIMIT 1', [patterns]
                )
                if cursor.rowcount:
                    found.append(f"{model.__name__}.{field.name}")
    return sorted(found)


def copies(text):
    """How often the text stands in the database, in any table."""
    count = 0
    with connection.cursor() as cursor:
        for model in apps.get_app_config("autopop").get_models():
            cursor.execute(f"SELECT string_agg(t::text, '') FROM {model._meta.db_table} t")
            dump = cursor.fetchone()[0] or ""
            count += dump.count(text) + dump.count(text.encode().hex())
    return count
