"""Opens a .keras or .h5 file so that no code from it runs and no other file is read.

Keras's safe mode is on. The checks here do not depend on which of its gaps a release has closed.
"""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bigdl_ir.errors import ModelFileError, UnsupportedError
from bigdl_ir.frontends.isolation import summary

_WAY_OUT = "if you trust the file, load it with Keras yourself and pass the model"
#: They run code that the file holds, or open a path that it names.
_UNSAFE_LAYERS = {
    *("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"),
    *("StringLookup", "IntegerLookup", "IndexLookup", "TextVectorization", "FeatureSpace"),
}
#: The parts of Keras whose classes a model is made of.
_SAFE_PARTS = {
    *("", "activations", "applications", "constraints", "dtype_policies", "initializers", "layers"),
    *("legacy", "losses", "metrics", "models", "ops", "optimizers", "quantizers", "regularizers"),
}
_FUNCTION_PARTS = {"activations", "losses", "metrics", "ops"}


def load_keras(path: Path) -> Any:
    import h5py
    import keras

    # By content, not by suffix: Keras 2 wrote HDF5 under any name.
    is_hdf5 = h5py.is_hdf5(path)
    if is_hdf5:
        with h5py.File(path) as file:
            _check_links(file)
            if "model_config" not in file.attrs:
                raise ModelFileError("it holds weights but no model; save it with model.save")
            config, version = file.attrs["model_config"], file.attrs.get("keras_version", "2")
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            config, version = archive.read("config.json"), archive.read("metadata.json")
            version = json.loads(version).get("keras_version", "3")
            with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
                _check_links(file)
    else:
        raise ModelFileError("it is not a Keras model (a zip or an HDF5 file), or it is cut")
    for item in _dictionaries(json.loads(config)):
        _check_object(item)
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, "model.h5" if is_hdf5 else "model.keras")
        alias.symlink_to(path)
        try:
            model = keras.saving.load_model(alias, compile=False, safe_mode=True)
        except (TypeError, ValueError) as error:
            raise ModelFileError(
                f"Keras cannot load it: {summary(error)}\nFor layers of your own, {_WAY_OUT}."
            ) from error
    if not (version.decode() if isinstance(version, bytes) else version).startswith(("1.", "2")):
        return model
    return _with_keras_2_activations(model)


def _check_links(file: Any) -> None:
    import h5py

    def leads_away(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return (
            name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None
        )

    if name := file.visititems_links(leads_away):
        raise ModelFileError(f"{name!r} in it is a link to data that may lie outside the file")


def _dictionaries(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _check_object(item: dict[str, Any]) -> None:
    if "class_name" not in item:
        return
    kind, config = str(item["class_name"]), item.get("config")
    name = config.get("name", kind) if isinstance(config, dict) else config
    package, _, rest = str(item.get("module") or "keras").partition(".")
    part = rest.removeprefix("src.").partition(".")[0]
    if {kind, str(item.get("registered_name")).rpartition(">")[2]} & _UNSAFE_LAYERS:
        raise UnsupportedError(f"{name!r} ({kind}) could run code or read other files; {_WAY_OUT}")
    if kind == "function" and package == "builtins":  # Keras looks these up in its own tables
        return
    if package != "keras" or part not in (_FUNCTION_PARTS if kind == "function" else _SAFE_PARTS):
        raise UnsupportedError(f"{name!r} ({kind}) is not one of Keras's layers; {_WAY_OUT}")


def _with_keras_2_activations(model: Any) -> Any:
    """Keras 3 gave `hard_sigmoid` another slope, and applies that to old files too."""
    import keras

    for layer in model._flatten_layers():
        for name in ("activation", "recurrent_activation"):
            if vars(layer).get(name) is keras.activations.hard_sigmoid:
                setattr(layer, name, lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1))
    return model
