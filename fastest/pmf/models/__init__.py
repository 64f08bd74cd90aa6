"""Built-in models, each called as `model(t, *params)`."""

__all__: list[str] = []
