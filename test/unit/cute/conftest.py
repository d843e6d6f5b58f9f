import pytest


class _NeedsCute(pytest.Module):
    def collect(self):
        pytest.importorskip("cutlass", reason="needs CuTe DSL: pip install '.[cute]'")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return _NeedsCute.from_parent(parent, path=module_path)
