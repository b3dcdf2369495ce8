"""A new version of a model, with the same networks and another wording."""

from pathlib import Path

from invase_service.bundle.folder import Bundle, sha256
from invase_service.bundle.manifest import Feature, InputSource, Manifest, Reworded, Special
from invase_service.bundle.publish import publish
from invase_service.data.batch import match_columns
from invase_service.errors import InvalidInput, InvaseError, printable, quote, suggest
from invase_service.wording.features import special_values, worded
from invase_service.wording.file import Wording, load_wording, place


def reword(bundle: Bundle, file: Path) -> Path:
    """Publishes the new version beside `bundle`, and returns its folder."""
    manifest = bundle.manifest
    if manifest.input.kind != "table":
        raise InvaseError("Only a model of tables has a wording.")
    if not manifest.abilities.reasons:
        raise InvaseError("This model was trained before there were reasons. Retrain it.")
    columns = [*manifest.feature_names, *manifest.left_out]

    def column(name: str, location: str) -> str:
        try:
            return match_columns([name], columns)[0]
        except InvalidInput:
            hint = suggest(name, columns)
            raise InvaseError(f"{location}: there is no column {quote(name)}.{hint}") from None

    wording = load_wording(file).matched(column, columns)
    wording.check_directions(manifest.target)
    features = [worded(one, wording, _special(one, wording)) for one in manifest.features]
    source = InputSource(name=printable(file.name, 255), sha256=sha256(file.read_bytes()))
    changes = {
        "features": features,
        "groups": wording.groups_among(manifest.feature_names),
        "reworded": Reworded(version=bundle.version, digest=bundle.digest, wording=source),
        "provenance": manifest.provenance
        and manifest.provenance.model_copy(update={"wording": source}),
    }
    changed = _without_stale_audit(manifest, manifest.model_copy(update=changes))
    return publish(bundle.folder.absolute().parent, changed, bundle.files)


def _special(feature: Feature, wording: Wording) -> list[Special]:
    """The networks learnt an ordered feature's special values, so only their texts may change."""
    learnt = [one.value for one in feature.special]
    # The bundle holds no rows, but a code lies at an end of the range or is a common value.
    seen = {*learnt, *(feature.range or ()), *feature.percentiles}

    def occurs(special: Special) -> bool:
        return special.value in seen

    about = feature.name, feature.kind, feature.spelling, feature.categories
    special = {one.value: one for one in special_values(wording, *about, occurs)}
    if feature.categories is not None:
        return list(special.values())
    for value in special.keys() ^ set(learnt):
        was = "a special value" if value in learnt else "an ordinary number"
        raise InvaseError(
            f"{place('features', feature.name)}: the networks learnt {value:g} as {was}, so this "
            "change needs retraining. Give the file to `invase train --wording` instead."
        )
    return [special[value] for value in learnt]


def _without_stale_audit(before: Manifest, after: Manifest) -> Manifest:
    """The audit measured the features that were withheld then, and cannot be run without rows."""
    is_same = [f.shown for f in before.features] == [f.shown for f in after.features]
    if is_same or after.metrics is None:
        return after
    return after.model_copy(update={"metrics": after.metrics.model_copy(update={"withheld": None})})
