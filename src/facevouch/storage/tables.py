"""The tables as of the latest migration, except `sessions`, which `session_repository` declares."""

from hashlib import sha256

from sqlalchemy import JSON, BigInteger, Column, Double, Float, Integer, LargeBinary, MetaData, Table, Text

_metadata = MetaData()

people = Table(
    "people",
    _metadata,
    Column("id", BigInteger, primary_key=True),  # the number of the change that inserted the row
    Column("name_hash", LargeBinary),  # PostgreSQL cannot index a long name
    Column("name", LargeBinary),  # bytes, because PostgreSQL's text type cannot hold NUL
    Column("weight", Float),  # the L2 norm of the sum of all template vectors added for this person
    Column("added", BigInteger),  # Unix time in seconds
    Column("change", BigInteger),  # the number of the latest change to the row
    Column("expires", BigInteger),  # Unix time in seconds; NULL if the person never expires
)
templates = Table(
    "templates",
    _metadata,
    Column("person", BigInteger, primary_key=True),
    Column("content", LargeBinary),
    Column("metadata", LargeBinary),  # the caller's JSON object, in UTF-8
)
# Writers are serialised, so changes commit in the order of their numbers. The random stamp distinguishes a
# change from one that reuses its number after a backup is restored.
changes = Table(
    "people_changes",
    _metadata,
    Column("number", BigInteger, primary_key=True),
    Column("stamp", BigInteger),
    Column("person", BigInteger),
)
tombstones = Table("tombstones", _metadata, Column("digest", LargeBinary, primary_key=True))
tombstone_salt = Table("tombstone_salt", _metadata, Column("salt", LargeBinary))
people_with_templates = people.join(templates, people.c.id == templates.c.person)

# In the tables below, times are Unix seconds on the database's clock.
events = Table(
    "events",
    _metadata,
    Column("id", BigInteger, primary_key=True),
    Column("time", Double),
    Column("type", Text),
    Column("person", LargeBinary),
    Column("person_hash", LargeBinary),
    Column("subject", LargeBinary),
    Column("subject_hash", LargeBinary),
    Column("details", JSON),  # never holds a person's name, so erasure need not parse it
    Column("webhook_due", Double),  # NULL once the webhook is delivered or abandoned
    Column("webhook_attempts", Integer),
)
locks = Table(
    "locks",
    _metadata,
    Column("name_hash", LargeBinary, primary_key=True),
    Column("failure_count", Integer),
    Column("assurance", Integer),  # the highest `Assurance` among the failed attempts
    Column("locked_until", Double),  # below the limit of failures, the time of the latest one
)
api_keys = Table(
    "api_keys",
    _metadata,
    Column("name", Text, primary_key=True),
    Column("secret_hash", LargeBinary),
    Column("scopes", JSON),
    Column("added", Double),
)
idempotent_responses = Table(
    "idempotent_responses",
    _metadata,
    Column("key_hash", LargeBinary, primary_key=True),
    Column("fingerprint", LargeBinary),
    Column("time", Double),
    Column("status", Integer),
    Column("body", JSON(none_as_null=True)),  # NULL once a person in it has been erased
    Column("name_hashes", Text),  # of the names in `body`: hexadecimal, separated by spaces
)


def encode_name(name: str) -> bytes:
    """Encode `name` as UTF-8, preserving the lone surrogates that a file name can contain."""
    return name.encode(errors="surrogatepass")


def decode_name(content: bytes) -> str:
    """Decode `content`, the output of `encode_name`."""
    return content.decode(errors="surrogatepass")


def hash_name(name: str) -> bytes:
    """Return the SHA-256 digest that indexes `name` in the `people` table."""
    return sha256(encode_name(name)).digest()


def hash_secret(secret: str) -> bytes:
    """Return the digest to store for `secret`. It has at least 128 random bits, so a fast hash suffices."""
    return sha256(secret.encode(errors="replace")).digest()
