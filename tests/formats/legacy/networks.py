"""Small NeuralNetwork files, made with coremltools' builder."""

import numpy as np

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def network(inputs, outputs=("y",), *, rank5=False, **options):
    """A builder for inputs of these shapes, by name. Outputs may have shapes too."""
    from coremltools.models import datatypes
    from coremltools.models.neural_network import NeuralNetworkBuilder

    outputs = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
    return NeuralNetworkBuilder(
        [(name, datatypes.Array(*shape)) for name, shape in inputs.items()],
        [(name, shape and datatypes.Array(*shape)) for name, shape in outputs.items()],
        disable_rank5_shape_mapping=not rank5,
        **options,
    )


def nested(message):
    from coremltools.models.neural_network import NeuralNetworkBuilder

    return NeuralNetworkBuilder(nn_spec=message, disable_rank5_shape_mapping=True)


def saved(spec, folder):
    path = folder / "model.mlmodel"
    path.write_bytes(spec.SerializeToString())
    return path


def assert_valid_program(package):
    """coremltools infers every type again as it loads a program, and compares."""
    from coremltools.converters.mil.frontend.milproto.load import load
    from coremltools.proto.Model_pb2 import Model

    folder = package / "Data" / "com.apple.CoreML"
    spec = Model.FromString((folder / "model.mlmodel").read_bytes())
    program = load(spec, spec.specificationVersion, str(folder / "weights"))
    assert list(program.functions) == ["main"]
    assert not program.find_ops(op_type="constexpr_cast")
