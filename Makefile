PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/python tools/train.py configs/mask_rcnn_acnet_r50_fpn.py --demo $(ARGS)

test: .venv/installed
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# mmcv requires the OpenCV build that needs libGL. Where that is missing, take the headless one.
.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[all,dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || { $(BIN)/pip uninstall -y opencv-python && \
		$(BIN)/pip install --force-reinstall --no-deps opencv-python-headless; }
	touch $@
