import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file under `tmp_path` and returns its path."""

    def write_content(content, name="custom.yaml"):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write_content
