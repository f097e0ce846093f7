from tests.storage.databases import database_url  # noqa: F401
