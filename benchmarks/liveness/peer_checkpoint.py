"""Reading MiniFASNet's checkpoints, which predate the format that PyTorch's `weights_only` reads."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import torch


class TensorUnpickler(pickle.Unpickler):
    """Loads tensors and nothing else."""

    ALLOWED = frozenset(
        {
            "collections.OrderedDict",
            "torch._utils._rebuild_tensor_v2",
            "torch.FloatStorage",
            "torch.LongStorage",
        }
    )

    def find_class(self, module: str, name: str) -> object:
        if f"{module}.{name}" not in self.ALLOWED:
            raise pickle.UnpicklingError(f"The checkpoint refers to {module}.{name}, which is not a tensor.")
        return super().find_class(module, name)


def load_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    """Return the state dictionary in `path`, under the names of a model that is not data-parallel."""
    tensor_pickle = SimpleNamespace(
        __name__="tensor_pickle",
        Unpickler=TensorUnpickler,
        load=lambda file, **options: TensorUnpickler(file, **options).load(),
    )
    state = torch.load(path, map_location="cpu", weights_only=False, pickle_module=tensor_pickle)
    return {name.removeprefix("module."): tensor for name, tensor in state.items()}
