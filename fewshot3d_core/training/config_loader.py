"""Loads experiment files as nested dictionaries, with inheritance, overrides and variables."""

import re
from pathlib import Path
from typing import Any

import yaml

from fewshot3d_core.network import list_presets, preset_config

ConfigTree = dict[str, Any]


class _StringLoader(yaml.SafeLoader):
    """Loads every scalar except null as a string, so that a class `no` or a directory `0123` is not converted."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [name.value for name, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:  # PyYAML would silently drop the first
            raise yaml.YAMLError(f"{repeated[0]} is given twice in the mapping at line {node.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


def read_config(path: Path, children: tuple[Path, ...] = ()) -> ConfigTree:
    """Read a file, merged over those that it `extends` by relative path. `children` are the files that extend it."""
    if path.resolve() in children:
        raise ValueError(f"{path} extends itself")
    tree = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise ValueError(f"{path} must hold a mapping of settings")
    parents = tree.pop("extends", [])
    base: ConfigTree = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        base = merge_trees(base, read_config(path.parent / str(parent), (*children, path.resolve())))
    return apply_changes(base, tree)


def apply_overrides(tree: ConfigTree, assignments: list[str]) -> ConfigTree:
    """Return `tree` after `assignments` such as `phases.episodic.steps=100`, applied in order."""
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (name and equals):
            raise ValueError(f"an override must be NAME=VALUE, not {assignment!r}")
        is_yaml = text == "null" or text.startswith(("[", "{"))
        tree = apply_changes(tree, {name: _parse_yaml(text, assignment) if is_yaml else text})
    return tree


def apply_changes(tree: ConfigTree, changes: ConfigTree) -> ConfigTree:
    """Return `tree` merged with `changes`, whose keys may be dotted paths."""
    for path, value in changes.items():
        for name in reversed(str(path).split(".")):
            value = {name: value}
        tree = merge_trees(tree, value)
    return tree


def merge_trees(old: Any, new: Any) -> Any:
    """Merge two mappings key by key, unless their `kind` differs. In every other case, return `new`."""
    if isinstance(new, dict) and _is_reference(old):
        old = {"extends": old}
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if "kind" in old and new.get("kind", old["kind"]) != old["kind"]:
        return new
    return old | {name: merge_trees(old.get(name), value) for name, value in new.items()}


def resolve_variables(tree: ConfigTree) -> ConfigTree:
    """Replace each `$name` by that entry of `variables`, and merge each mapping over its `extends` or `preset`."""
    variables = get_variables(tree)

    def resolve(value: Any, ancestors: tuple[str, ...]) -> Any:
        if _is_reference(value):
            name = value[1:]
            if name in ancestors:
                raise ValueError(f"the variable {name} refers to itself")
            if name not in variables:
                raise ValueError(f"{value} is not among the variables: {', '.join(variables)}")
            if variables[name] == "???":
                raise ValueError(f"this experiment needs a value for {name}: add variables.{name}=... to the command")
            return resolve(variables[name], (*ancestors, name))
        if isinstance(value, list):
            return [resolve(item, ancestors) for item in value]
        if not isinstance(value, dict):
            return value
        entries = {name: resolve(item, ancestors) for name, item in value.items()}
        return merge_trees(
            _load_preset_tree(entries.pop("preset")) if "preset" in entries else entries.pop("extends", {}), entries
        )

    return resolve({name: value for name, value in tree.items() if name != "variables"}, ())


def get_variables(tree: ConfigTree) -> ConfigTree:
    """Return the `variables` mapping, which may be absent."""
    variables = tree.get("variables") or {}
    if not isinstance(variables, dict):
        raise ValueError(f"variables must be a mapping of names to values, not {variables!r}")
    return variables


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\$\w+", value) is not None


def _load_preset_tree(name: str) -> ConfigTree:
    names = list_presets()
    if name not in names:
        raise ValueError(f"{name!r} is not a preset: {', '.join(names)}")
    return preset_config(name).model_dump(mode="json")


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _StringLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not valid YAML: {error}") from None
