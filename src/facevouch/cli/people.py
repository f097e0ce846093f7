"""`facevouch people`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from facevouch.cli.output import (
    ERROR,
    FAILED,
    PASSED,
    RETRY,
    Db,
    Device,
    Face,
    Json,
    Live,
    Liveness,
    LivenessThreshold,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
    escape_control_characters,
    print_lines,
    run_and_report_errors,
)
from facevouch.errors import FaceError, StorageError
from facevouch.reasons import Reason

if TYPE_CHECKING:
    from facevouch.recognition.gallery import RankedCandidate
    from facevouch.recognition.matcher import Matcher
    from facevouch.storage.people import People

app = typer.Typer(no_args_is_help=True, help="Manage the enrolled people whom `identify` searches.")

Name = Annotated[str, typer.Argument(help="Any text, such as your own id for the person.")]
Force = Annotated[bool, typer.Option("--force", help="Enroll even a duplicate, such as a twin.")]
Metadata = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Text to keep, such as a consent reference. May be repeated."),
]
Expires = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When to erase the person: an ISO date or time, UTC by default."),
]


@app.command()
def add(
    name: Name,
    photos: Annotated[list[str], typer.Argument(help="Photos, videos or templates of one person.")],
    face: Face = None,
    live: Live = False,
    replace: Annotated[bool, typer.Option("--replace", help="Erase the template stored under NAME.")] = False,
    force: Force = False,
    metadata: Metadata = None,
    expires: Expires = None,
    db: Db = None,
    liveness_threshold: LivenessThreshold = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Enroll a person, or add photos to one who is enrolled. No photo is stored."""
    from facevouch.verifier import Verifier

    changes = _parse_changes(metadata, expires)
    verifier = Verifier(
        liveness,
        recognition,
        device,
        liveness_threshold=liveness_threshold,
        previous_recognition=previous_recognition or None,
    )
    template = verifier.enroll(*photos, face=face, live=live)
    people = open_people(db)
    _, is_new, possible_duplicates = people.upsert_person(
        name, template, replace=replace, force=force, **changes
    )
    _maintain_index(people, verifier.recognisers, may_build=False)
    if as_json:
        records = [match._asdict() for match in possible_duplicates]
        typer.echo(json.dumps({"person": name, "is_new": is_new, "possible_duplicates": records}))
        return
    print_lines(f"{'Enrolled' if is_new else 'Updated'} {name}")
    for match in possible_duplicates:
        print_lines(f"possible duplicate: {match.score:.3f} {match.person}", err=True)


@app.command()
def update(
    name: Name,
    metadata: Metadata = None,
    expires: Expires = None,
    no_metadata: Annotated[bool, typer.Option("--no-metadata", help="Remove the metadata.")] = False,
    no_expiry: Annotated[bool, typer.Option("--no-expiry", help="Remove the expiry.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Replace a person's metadata or expiry."""
    changes = _parse_changes(metadata, expires)
    if (no_metadata and metadata) or (no_expiry and expires) or not (changes or no_metadata or no_expiry):
        raise typer.BadParameter(
            "give --metadata or --no-metadata, or --expires or --no-expiry, or one of each."
        )
    if no_metadata:
        changes["metadata"] = {}
    if no_expiry:
        changes["expires"] = None
    people = open_people(db, needs_people=True)
    if (person := people.update(name, **changes)) is None:
        raise people.create_not_enrolled_error(name)
    print_lines(json.dumps(person.to_record()) if as_json else f"Updated {name}")


@app.command()
def show(name: Name, db: Db = None, as_json: Json = False) -> None:
    """Print what is stored about a person as JSON, including their template and events."""
    people = open_people(db, needs_people=True)
    if (record := people.export_person(name)) is None:
        raise people.create_not_enrolled_error(name)
    typer.echo(json.dumps(record, indent=None if as_json else 2))


@app.command("import")
def import_people(
    source: Annotated[
        Path, typer.Argument(exists=True, help="A directory of NAME.jpg or NAME/PHOTO.jpg, or an export.")
    ],
    force: Force = False,
    restore_erased: Annotated[
        bool, typer.Option("--restore-erased", help="Enroll even people who were removed from this database.")
    ] = False,
    db: Db = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Enroll many people. Those already enrolled are skipped, so an interrupted import can be rerun."""
    from facevouch.storage.importer import Importer
    from facevouch.verifier import Verifier

    verifier = Verifier(
        recognition=recognition, device=device, previous_recognition=previous_recognition or None
    )
    importer = Importer(open_people(db), verifier.embedder, force, restore_erased, verifier.recognisers[1:])
    if source.is_dir():
        outcomes = importer.import_directory(source, verifier.enroll)
    else:
        outcomes = importer.import_export(source)
    counts, problems = Counter[str](), []
    for outcome in outcomes:
        counts[outcome.result] += 1
        if outcome.error:
            problems.append(outcome._asdict())
            typer.echo(
                f"{outcome.result.replace('_', ' ')}: {escape_control_characters(outcome.error)}", err=True
            )
    _maintain_index(importer.people, verifier.recognisers, may_build=True)
    totals = {result: counts[result] for result in ("added", "skipped", "refused")}
    message = "Added {added}, skipped {skipped} already enrolled, and refused {refused}.".format(**totals)
    if counts["upgraded"]:
        totals["upgraded"] = counts["upgraded"]
        message += f" Replaced {counts['upgraded']} outdated templates."
    typer.echo(json.dumps(totals | {"problems": problems}) if as_json else message)
    raise typer.Exit(ERROR if counts["refused"] else PASSED)


@app.command()
def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file of JSON lines to write.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite --out even if it is another database's export.")
    ] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write every enrolled name and template to a file that `import` reads."""
    from facevouch.storage.export_file import write_export

    count = write_export(open_people(db, needs_people=True), out, replace)
    message = f"Wrote {count:,} to {escape_control_characters(str(out))}"
    typer.echo(json.dumps({"export": str(out), "people": count}) if as_json else message)


@app.command("list")
def list_people(
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Only those whose template is another recogniser's.")
    ] = False,
    db: Db = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    as_json: Json = False,
) -> None:
    """Print each name on a line, in the order of enrolment."""
    from facevouch.recognition.matcher import get_template_status
    from facevouch.verifier import Verifier

    people, counts = open_people(db, needs_people=True), Counter[str]()
    recognisers = Verifier(
        recognition=recognition, previous_recognition=previous_recognition or None
    ).recognisers
    for person in people.everyone():
        status = get_template_status(recognisers, person.model)
        counts[status] += 1
        if status != "current" or not outdated:
            record = person.to_record() | {"template_status": status}
            typer.echo(json.dumps(record) if as_json else escape_control_characters(person.name))
    if counts["outdated"] or counts["unusable"]:
        typer.echo(f"{_format_template_counts(counts)} --outdated lists all but the current.", err=True)


@app.command("stats")
def print_statistics(
    db: Db = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    as_json: Json = False,
) -> None:
    """Print the false match rate among the enrolled people, and the thresholds in force."""
    from facevouch.recognition.non_mated_scores import MIN_GALLERY_SIZE
    from facevouch.verifier import Verifier

    people = open_people(db, needs_people=True)
    verifier = Verifier(recognition=recognition, previous_recognition=previous_recognition or None)
    matcher = verifier.embedder
    statistics, counts = people.compute_statistics(matcher), people.count_templates(*verifier.recognisers)
    if as_json:
        typer.echo(json.dumps(statistics._asdict() | {"templates": counts}))
        return
    rate = f"not measured under {MIN_GALLERY_SIZE} people"
    if statistics.false_match_rate is not None:
        rate = f"{statistics.false_match_rate:.3%} (target {matcher.get_target_fmr():.3%})"
    typer.echo(f"People: {statistics.size:,}\nFalse match rate at the recogniser's own thresholds: {rate}")
    for task, thresholds in (("1:1", statistics.pair_thresholds), ("Search", statistics.search_thresholds)):
        values = ", ".join(f"{threshold:.3f}" for threshold in thresholds)
        typer.echo(f"{task} thresholds in force, for 0, 1 and 2 masks: {values}")
    typer.echo(_format_template_counts(counts))


@app.command("duplicates")
def list_duplicates(
    threshold: Annotated[
        float | None, typer.Option(help="The lowest score to list. By default, the 1:1 threshold.")
    ] = None,
    db: Db = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    as_json: Json = False,
) -> None:
    """List the pairs of enrolled people who look like one person, best first."""
    from facevouch.verifier import Verifier

    people = open_people(db, needs_people=True)
    verifier = Verifier(recognition=recognition, previous_recognition=previous_recognition or None)
    pairs = people.find_duplicates(*verifier.recognisers, threshold=threshold)
    for pair in pairs:
        names = "\t".join(map(escape_control_characters, (pair.first, pair.second)))
        label = "match" if pair.is_match else "possible"
        typer.echo(json.dumps(pair._asdict()) if as_json else f"{pair.score:.3f}\t{label}\t{names}")
    match_count = sum(pair.is_match for pair in pairs)
    typer.echo(f"Matches: {match_count:,}. Possible duplicates: {len(pairs) - match_count:,}.", err=True)


@app.command("index")
def update_index(
    prune: Annotated[bool, typer.Option("--prune", help="Delete the indexes of other recognisers.")] = False,
    db: Db = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    as_json: Json = False,
) -> None:
    """Build or update the search index now. It needs PostgreSQL with pgvector."""
    from facevouch.verifier import Verifier

    people = open_people(db, needs_people=True)
    verifier = Verifier(recognition=recognition, previous_recognition=previous_recognition or None)
    people.update_index(*verifier.recognisers, prune=prune)
    counts = people.count_templates(*verifier.recognisers)
    message = f"The index is up to date. {_format_template_counts(counts)}"
    typer.echo(json.dumps({"templates": counts}) if as_json else message)


@app.command()
def remove(name: Name, db: Db = None, as_json: Json = False) -> None:
    """Erase a person's name and template, and redact their sessions."""
    people = open_people(db, needs_people=True)
    if not people.remove(name):
        raise people.create_not_enrolled_error(name)
    typer.echo(json.dumps({"person": name}) if as_json else f"Removed {escape_control_characters(name)}")


@app.command()
def search(
    media: Annotated[str, typer.Argument(help="A photo, a video or a template.")],
    candidates: Annotated[
        int | None, typer.Option(min=1, help="Also list this many nearest people, even if they do not match.")
    ] = None,
    db: Db = None,
    match_threshold: MatchThreshold = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the enrolled people who match a face, best first. Liveness is not checked."""
    from facevouch.verifier import Verifier

    verifier = Verifier(
        recognition=recognition,
        device=device,
        match_threshold=match_threshold,
        previous_recognition=previous_recognition or None,
    )
    people = open_people(db, needs_people=True)

    def print_matches() -> int:
        nearest: list[RankedCandidate] = []
        reasons: tuple[Reason, ...] = ()
        try:
            nearest = verifier.find_candidates(media, people, candidates or 1)
        except FaceError as error:
            reasons = error.reasons
        matches = [{"person": item.person, "score": item.score} for item in nearest if item.is_match]
        decision = "match" if matches else "mismatch"
        if reasons:
            decision = "retry"
        if as_json:
            record: dict[str, object] = {
                "input": media,
                "decision": decision,
                "matches": matches,
                "reasons": reasons,
            }
            if candidates:
                record["candidates"] = [item._asdict() for item in nearest[:candidates]]
            typer.echo(json.dumps(record))
        else:
            typer.echo(
                f"{escape_control_characters(media)}: {'nobody' if decision == 'mismatch' else decision}"
            )
            for person, score, threshold, is_match in nearest:
                if is_match:
                    print_lines(f"  {score:.3f} {person}")
                elif candidates:
                    print_lines(f"  {score:.3f} {person} (under the threshold, {threshold:.3f})")
            for reason in reasons:
                typer.echo(f"  {reason}: {reason.advice}")
        return {"match": PASSED, "mismatch": FAILED, "retry": RETRY}[decision]

    raise typer.Exit(run_and_report_errors(print_matches, media, as_json))


def open_people(db: str | None, needs_people: bool = False) -> "People":
    """Open the database at the path or URL `db`, or the default one.

    With `needs_people`, a missing SQLite file is an error instead of being created, and an empty database
    prints a warning: a mistyped --db would otherwise look like a database in which nobody matches.
    """
    from facevouch.storage.engines import get_file_path, resolve_url
    from facevouch.storage.people import People

    file = get_file_path(resolve_url(db))
    if needs_people and file and not file.exists():
        raise StorageError(
            f"The database {file} does not exist.",
            "Check --db, or create it with `people add` or `people import`.",
        )
    people = People(db)
    if needs_people and not people.page(limit=1):
        typer.echo(f"Nobody is enrolled in {escape_control_characters(people.database.name)}.", err=True)
    return people


def _maintain_index(people: "People", matchers: Sequence["Matcher"], may_build: bool) -> None:
    """Update the search index before the process exits. The enrolment is stored, so a failure only warns."""
    if index := people.galleries.index:
        try:
            if may_build and index.is_needed():
                index.update(matchers)
            else:
                index.apply_changes(matchers)
        except StorageError as error:
            print_lines(f"The search index was not updated. {error}", err=True)


def _parse_changes(metadata: list[str] | None, expires: str | None) -> dict[str, Any]:
    """Return the keyword arguments of `People.update` for the options that were given."""
    from facevouch.storage.person import parse_time

    changes: dict[str, Any] = {}
    if metadata:
        if not all("=" in item for item in metadata):
            raise typer.BadParameter("each value must be KEY=VALUE.", param_hint="--metadata")
        changes["metadata"] = dict(item.split("=", 1) for item in metadata)
    if expires is not None:
        try:
            changes["expires"] = parse_time(expires)
        except (ValueError, OverflowError) as cause:
            raise typer.BadParameter(
                "it must be an ISO 8601 date or time.", param_hint="--expires"
            ) from cause
    return changes


def _format_template_counts(counts: Mapping[Any, int]) -> str:
    statuses = "current", "outdated", "unusable"
    return f"Templates: {', '.join(f'{counts[status]:,} {status}' for status in statuses)}."
