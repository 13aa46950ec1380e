"""The base for a class that stands for one of Caffe's Python layers. The code that they name is never imported."""

from typing import Any

from caffe_bridge.caffe.fields import Fields
from caffe_bridge.layers.base import Layer
from caffe_bridge.support.errors import Refusal, require

_LONGEST_PARAM_STR = 4096


class PythonParameter(Fields):
    module: str = ""
    layer: str = ""
    param_str: str = ""
    share_in_parallel: bool = False


class PythonLayer(Layer):
    """Set `stands_for` to the module and layer that the prototxt names."""

    python_param: PythonParameter

    def parameters(self) -> dict[str, Any]:
        """`param_str` read as YAML, which is how most Python layers read it. A `!!python/tuple` gives a list.

        Raises:
            Refusal: It is too long, is not YAML, asks for any other Python object, or holds no keys and values.
        """
        import yaml

        class DataLoader(yaml.SafeLoader):
            """A class of our own, so that the tag is not added to the loader that the whole process shares."""

        def read_list(loader: Any, node: Any) -> Any:
            return loader.construct_yaml_seq(node)

        DataLoader.add_constructor("tag:yaml.org,2002:python/tuple", read_list)

        text = self.python_param.param_str
        require(len(text) <= _LONGEST_PARAM_STR, f"its param_str is longer than {_LONGEST_PARAM_STR} characters")
        try:
            values = yaml.load(text, DataLoader) or {}
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise Refusal("its param_str is not YAML; write it as \"{'key': value, ...}\"") from error
        require(isinstance(values, dict), "its param_str must hold keys and values, as \"{'key': value, ...}\"")
        return {str(key): value for key, value in values.items()}
