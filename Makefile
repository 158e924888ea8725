.PHONY: demo test lint setup

# Teach an object and detect it, over ROS 2. DATA=folder plays a recording in place of the generated scene.
demo:
	scripts/run python -u -m fewshot3d_ros.demo $(if $(DATA),"$(DATA)") $(ARGS)

test: setup
	scripts/run python -m pytest $(ARGS)

lint: setup
	scripts/run ruff check
	scripts/run ruff format --check
	scripts/run mypy
	scripts/run lint-imports --no-cache

setup:
	scripts/setup --all
