"""What goes wrong."""


class PluginError(Exception):
    """A plugin or kernel cannot do what was asked. The message gives cause and remedy."""


def require(condition: object, cause: str) -> None:
    if not condition:
        raise PluginError(cause)


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in a clone of caffe-bridge'
