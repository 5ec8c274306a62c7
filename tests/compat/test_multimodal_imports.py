"""mmpretrain and mmdet beside a transformers that mmpretrain's multimodal models cannot use."""

import os
from importlib.util import find_spec, module_from_spec

from acshift_mm.compat import multimodal_imports
from tests.helpers import run_python

IMPORTS = """
import transformers, mmdet, acshift_mm
import mmdet.models, mmpretrain.models, mmpretrain.datasets
import transformers as again
print(again is transformers, again.__version__)
"""
# PyTorch 2.1 patches this class as it imports.
PATCHED = "class configuration_utils:\n    class PretrainedConfig: ..."


def stand_in(folder, version):
    (folder / "transformers.py").write_text(f"__version__ = {version!r}\n{PATCHED}")
    (info := folder / f"transformers-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: transformers\nVersion: {version}\n")
    return str(folder)


def test_both_libraries_import_and_transformers_stays(tmp_path):
    paths = filter(None, [stand_in(tmp_path, "5.1.0"), os.environ.get("PYTHONPATH")])
    assert run_python(IMPORTS, PYTHONPATH=os.pathsep.join(paths)).split() == ["True", "5.1.0"]


def test_an_older_transformers_keeps_the_multimodal_models(tmp_path, monkeypatch):
    spec = find_spec("mmpretrain.utils.dependency")
    monkeypatch.syspath_prepend(stand_in(tmp_path, "4.55.4"))
    spec.loader.exec_module(dependency := module_from_spec(spec))
    multimodal_imports._leave_out(dependency)
    assert dependency.WITH_MULTIMODAL
