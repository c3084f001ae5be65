"""`streamkit schema`."""


def schema() -> None:
    """Print the JSON Schema of pipeline files, for editors."""
    import json

    from streamkit.config.schema import pipeline_schema
    from streamkit.registry import installed

    print(json.dumps(pipeline_schema(installed()), indent=2))
