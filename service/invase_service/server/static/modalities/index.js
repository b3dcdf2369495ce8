// The modalities, by a model's `input`. Each is a module that gives:
//
//   noun, nouns        What one of its features is called, and several.
//   inFiles            Whether a table file can hold its instances.
//   placeOf(model, values)   If so, the part of a place that holds one of the file's rows.
//   withValues(place, pairs) If it has counterfactuals, the part of a place in which these values are changed.
//   trial(model, place)      What the user tries beside the instance, if anything. By default it is a
//                      selection of their own. It has a `title`, the words that `undo` it, and either
//                      the names to `keep` or another `input`, as `read` gives one.
//   baseline           What its reasons start from.
//   predicts(model)    What to call the thing that is predicted.
//   tooLarge(limit)    What to say when the service rejects an instance for its size.
//   Editor             The component in which the user gives an instance. It gets the scene, and
//                      `used` (a set of names), `toggle(name)`, `effects` (by name) and `warnings`.
//   emptyMessage       What is shown instead of the explanation while there is nothing to send.
//   read(model, place) The instance at that place, or null if it is lost. It has:
//     subject            While this stays the same, an earlier explanation stays visible, faded.
//     question           When this changes, the service is asked again.
//     instance()         What to send, or a promise of it. While there is nothing, it is absent.
//     curl(fields, command), python    How code sends it. See views/snippets.js.

import * as image from "./image.js";
import * as table from "./table.js";
import * as text from "./text.js";

export const MODALITIES = { table, image, text };
