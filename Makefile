PYTHON ?= python3
BIN := .venv/bin

DEVICE ?= cuda
CONDA ?= $(firstword $(shell command -v micromamba mamba conda) conda)
CLASSIC := $(abspath .venv-classic)

# pip compiles no bytecode below, so Python must keep that of the few modules that get imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu test-classic lint

demo: .venv/installed
	$(BIN)/python tools/train.py configs/mask_rcnn_acnet_r50_fpn.py --demo $(ARGS)

# The tests' models are too small to keep two threads busy, so two workers get one each.
test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

# Every task on DEVICE, and then the time of a step there. It downloads nothing once .venv exists.
BENCHMARK = $(BIN)/python tools/benchmark.py --device $(DEVICE) --batch 2 $(SIZES) \
	--backbones torchvision:resnet50 acnet_r50 torchvision:resnet101 shift4c_r101
# Without bfloat16 instructions, --amp is very slow on a CPU.
SIZES = $(if $(filter cpu,$(DEVICE)),--sizes 64 --rounds 3)
test-gpu: .venv/installed
	$(BIN)/python -m pytest tests/device --device $(DEVICE) $(ARGS)
	$(BENCHMARK) --out-dir outputs/benchmark_float32
	$(BENCHMARK) --out-dir outputs/benchmark_amp --amp

test-classic: $(CLASSIC)/installed
	$(CLASSIC)/bin/python -m pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# mmcv requires the OpenCV build that needs libGL. Where that is missing, take the headless one.
.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -e ".[all,dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || { $(BIN)/pip uninstall -y opencv-python && \
		$(BIN)/pip install --force-reinstall --no-deps opencv-python-headless; }
	# Its first import writes a cache, which a second test worker could read half written.
	$(BIN)/python -c "import yapf"
	touch $@

# What most mmdet users have: PyTorch 2.1 with compiled mmcv. We go in without an extra.
$(CLASSIC)/installed:
	$(CONDA) create -y -p $(CLASSIC) --override-channels -c conda-forge \
		python=3.10 mmcv=2.1.0 torchvision "numpy<2" pip
	$(CLASSIC)/bin/pip install mmdet mmpretrain "opencv-python-headless<4.12" "numpy<2" \
		"setuptools<81" av pytest hypothesis
	$(CLASSIC)/bin/pip install -e .
	touch $@
